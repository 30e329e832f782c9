"""The labeling page, served by the real command or by its function, and driven in a real browser."""

import http.client
import json
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.parse import urlparse

import pandas as pd
import pytest
from helpers import make_buried, make_table, make_tagged
from playwright.sync_api import expect

from fastai_lp.all import Classifier, InputError, label, read_table, sample_tickets
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.rows import DEFAULT_MODEL
from fastai_lp.io.marks import AT_RANDOM, PICKED

CLASSES = ["fruit", "metal", "water"]
SLOW = 120_000  # milliseconds, for a child process to import and to train


@pytest.fixture
def serve(tmp_path, tiny, monkeypatch):
    """Serve a table from this process, and return its address."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:

        def start(df, *others, **options):
            df.to_csv("t.csv", index=False)
            page = label(["t.csv", *others], "labels.csv", model=tiny(), wait=False, **options)
            stack.callback(page.stop)
            return page.url

        yield start


@pytest.fixture
def launch(tmp_path, tiny):
    """Start the command on a table, and return its process and its address."""
    processes = []

    def start(df=None, *flags, model=None):
        if df is not None:
            df.to_csv(tmp_path / "t.csv", index=False)
        arguments = ["label", "t.csv", "--out", "labels.csv", "--model", model or tiny(), *flags]
        command = [sys.executable, "-P", "-m", "fastai_lp", *arguments]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))
        return processes[-1], re.search(r"http\S+", processes[-1].stdout.readline())[0]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def tab(browser):
    """Open an address. No page may raise an error, open an alert or ask another host for anything."""
    faults = []

    def open_tab(url, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: urlparse(request.url).hostname == "127.0.0.1" or faults.append(request.url))
        page.goto(url)
        expect(page.locator("#text")).not_to_be_empty()
        return page

    yield open_tab
    assert faults == []


def shown(page):
    return page.locator("#text").text_content()


def press(page, key):
    """Press a key that moves to another row, and return the text that it was pressed on."""
    before, row = shown(page), page.locator("#card").get_attribute("data-row")
    page.keyboard.press(key)
    expect(page.locator("#card")).not_to_have_attribute("data-row", row)
    return before


def on_disk(folder):
    return (
        read_corpus([folder / "t.csv", folder / "labels.csv"], classes=CLASSES)
        .corpus.items.dropna()
        .set_index("text")
        .label.to_dict()
    )


@pytest.mark.slow
def test_from_names_to_a_saved_model(launch, tab, tmp_path):
    truth = sample_tickets("test").set_index("text").label
    names = sorted(set(truth))
    _, url = launch(
        truth.reset_index()[["text"]].assign(channel="mail"), "--classes", ",".join(names), model=DEFAULT_MODEL
    )
    before, page, guessed = (tmp_path / "t.csv").read_bytes(), tab(url), {}
    expect(page.locator("#columns")).to_have_text("channelmail")
    expect(page.locator("#reading")).to_be_empty(timeout=SLOW)
    for _ in range(28):
        guessed[shown(page)] = page.locator(".guess").count()
        press(page, str(names.index(truth[shown(page)]) + 1))
    labels = read_table(tmp_path / "labels.csv")
    assert labels.label.tolist() == truth[list(guessed)].tolist() and 7 <= (labels.suggested_by == AT_RANDOM).sum() < 20
    assert list(guessed.values()) == (labels.suggested_by == PICKED).astype(int).tolist()  # a random row has no guess
    expect(page.locator("#estimate")).to_contain_text("random rows", timeout=SLOW)
    assert page.locator("#curve polygon").count() == 1

    page.click("#train")
    expect(page.locator("#progress")).to_be_visible()
    with page.expect_popup(timeout=SLOW) as report:
        page.click("#report", timeout=SLOW)
    expect(report.value.locator("h1")).to_have_text("Training report")
    classifier = Classifier.load(tmp_path / "labels-model")
    assert classifier.record.labeled_rows == 28 and (classifier.predict(list(truth.index)) == truth).mean() > 0.8
    assert (tmp_path / "t.csv").read_bytes() == before

    page.locator("#card").focus()
    press(page, str(names.index(truth[shown(page)]) + 1)), press(page, "u")
    assert page.locator("#curve polygon").count() == 1
    press(page, str(names.index(truth[shown(page)]) + 1))
    page.click("#train")
    expect(page.locator("#training")).to_contain_text(
        re.compile("kept in .*labels-model-1.*the new one is"), timeout=SLOW
    )
    assert [Classifier(tmp_path / name).record.labeled_rows for name in ("labels-model-1", "labels-model")] == [28, 29]


def test_undo_skip_and_a_restart_after_a_kill(launch, tab, tmp_path):
    process, url = launch(make_table(40, 0)[["text"]], "--classes", "fruit,metal")
    page = tab(url)
    first, second, skipped = press(page, "1"), press(page, "2"), press(page, "s")
    assert on_disk(tmp_path) == {first: "fruit", second: "metal"}
    press(page, "u"), press(page, "u")
    assert shown(page) == second and on_disk(tmp_path) == {first: "fruit"}
    page.keyboard.type("/water")
    press(page, "Enter")
    assert press(page, "s") == skipped
    process.kill(), process.wait()
    page.keyboard.press("1")
    expect(page.locator("#error")).to_contain_text("not saved")

    page = tab(launch(None, "--classes", "fruit,metal")[1])
    expect(page.locator("#count")).to_contain_text("2 of 40")
    third = press(page, "3")
    assert third != skipped and on_disk(tmp_path) == {first: "fruit", second: "water", third: "water"}


def test_two_tabs_lose_nothing_of_each_others(serve, tab, tmp_path):
    url = serve(make_table(40, 0)[["text"]], classes=CLASSES)
    one, two = tab(url), tab(url)
    given = {press(page, key): CLASSES[int(key) - 1] for page, key in [(one, "1"), (two, "2"), (two, "2"), (one, "1")]}
    assert len(given) == 4 and on_disk(tmp_path) == given

    two.keyboard.press("r")
    two.locator("#review-rows button", has_text=(last := list(given)[-1])).click()
    expect(two.locator("#text")).to_have_text(last)
    press(two, "3")
    one.keyboard.press("u")
    expect(one.locator("#error")).to_contain_text("has changed this row to water")
    assert on_disk(tmp_path) == given | {last: "water"}


def test_a_key_waits_for_a_slow_server_but_never_labels_a_row_unseen(serve, tab, tmp_path):
    page, held = tab(serve(make_table(40, 0)[["text"]], classes=CLASSES)), []
    first = shown(page)
    page.route("**/api/show", lambda route: held.append(route), times=1)
    page.keyboard.press("c")
    page.keyboard.press("Escape")  # the page now asks whether the row has changed
    while not held:
        page.wait_for_timeout(10)
    page.keyboard.type("21")
    held[0].continue_()
    expect(page.locator("#text")).not_to_have_text(first)
    second = press(page, "3")
    assert on_disk(tmp_path) == {first: "metal", second: "water"}


def test_markup_stays_text_by_keyboard_alone_in_a_narrow_dark_window(serve, tab, tmp_path):
    text, name = "=1+1 <img src=x onerror=alert(1)> </script> " + "W" * 300, "<svg onload=alert(2)>"
    df = pd.concat([make_tagged(20, 0), pd.DataFrame({"text": [text], "<i>note</i>": "<b>x</b>"})])
    page = tab(
        serve(df, multi_label="|", classes="fruit,metal"),
        viewport={"width": 340, "height": 640},
        color_scheme="dark",
    )
    page.keyboard.press("c")
    page.keyboard.type(f"{name}\n")
    expect(page.locator("#class-forms form")).to_have_count(4)
    page.keyboard.press("Escape")
    page.keyboard.type("fONERROR")
    expect(page.locator("#bulk-total")).to_have_text("1 row")
    page.locator("#bulk-rows button").press("Enter")
    expect(page.locator("#text")).to_have_text(text)
    expect(page.locator("#columns")).to_have_text("<i>note</i><b>x</b>")
    assert page.locator("img, b, i, #classes svg").count() == 0 and not page.evaluate(
        "document.documentElement.scrollWidth > innerWidth"
    )
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    page.keyboard.type("13")
    press(page, "Enter")
    nothing = press(page, "Enter")
    assert "\n'=1+1 <img" in (tmp_path / "labels.csv").read_text()
    items = read_corpus([tmp_path / "t.csv", tmp_path / "labels.csv"], multi_label="|").corpus.items
    assert items.dropna().to_numpy().tolist() == [[text, f"{name}|fruit"], [nothing, "none"]]


def test_only_the_page_itself_is_answered(tmp_path, tiny):
    page = label(make_table(40, 6), tmp_path / "labels.csv", model=tiny(), wait=False)
    address = urlparse(page.url)
    token = {"X-Token": address.query.removeprefix("token=")}

    def status_of(path="/api/label", **headers):
        connection = http.client.HTTPConnection(address.hostname, address.port)
        body = json.dumps({"row": 20, "classes": ["fruit"], "was": None})
        connection.request("POST" if path.startswith("/api") else "GET", path, body, headers)
        return connection.getresponse().status

    try:
        foreign = [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Host": f"example.com:{address.port}"}]
        for headers in [{}, {"X-Token": "wröng"}, *(token | each for each in foreign)]:
            assert {status_of(path, **headers) for path in ("/", "/report", "/api/label")} == {403}, headers
        assert labels_in(tmp_path) == {} and status_of("/api/close", **token) == 404
        assert status_of(**token) == 200 and len(labels_in(tmp_path)) == 1
        assert (
            address.hostname == "127.0.0.1" and status_of("/", Host="localhost:9", **token) == 200
        )  # a forwarded port
        with pytest.raises(InputError, match="Another labeling page"):
            label(make_table(), tmp_path / "labels.csv", wait=False)
        with pytest.raises(InputError, match="Can't listen on port"):
            label(make_table(), tmp_path / "other.csv", port=address.port, wait=False)
    finally:
        page.stop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))


def test_no_other_file_is_overwritten(tmp_path):
    make_table()[["text"]].to_csv(table := tmp_path / "t.csv", index=False)
    for df, cause in ((table, "a file of their own"), (make_table(), "no column of labels")):
        with pytest.raises(InputError, match=cause):
            label(df, table, wait=False)


def many_classes():
    return ",".join([*CLASSES, "card_arrival", "card_arrival_late", *(f"class_number_{i}" for i in range(72))])


PHONE = {"viewport": {"width": 360, "height": 640}}


def fits(page):
    return page.evaluate(
        "[...document.querySelectorAll('html, dialog[open]')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def labels_in(folder, name="labels.csv"):
    """Those that were given on the page."""
    rows = read_table(folder / name).query("label != '' and not suggested_by.str.contains(', from ')")
    return dict(rows[["text", "label"]].to_numpy())


def test_77_classes_on_a_phone(serve, tab, tmp_path):
    df = make_table(40, 0).assign(text=lambda df: df.text + "\nline" * 60)
    page = tab(serve(df, classes=many_classes()), **PHONE)
    page.keyboard.press("PageDown")
    assert page.evaluate("document.getElementById('text').scrollTop") > 0 and fits(page)
    page.keyboard.type("/card arrival")
    page.keyboard.press("ArrowDown")
    first = press(page, "Enter")
    page.keyboard.type("/Sprots")
    press(page, "Enter")
    page.route("**/api/undo", lambda route: route.abort(), times=1)
    page.keyboard.press("u")
    expect(page.locator("#error")).to_be_in_viewport()
    press(page, "u")
    expect(page.locator("#classes button")).to_have_count(77)
    assert labels_in(tmp_path) == {first: "card_arrival_late"}
    page.locator("#classes button").last.scroll_into_view_if_needed()
    expect(page.locator("#text")).to_be_in_viewport()
    page.locator("#classes button").last.dblclick(delay=150)
    expect(page.locator("#count")).to_contain_text("2 of 40")
    expect(page.locator("#text")).to_be_in_viewport()
    skipped = press(page, "s")  # its turn comes after that of any second label
    assert len(labels_in(tmp_path)) == 2
    page.keyboard.press("r")
    expect(page.locator("#review-rows select")).to_have_count(2)
    widths = page.locator("#review-rows select").evaluate_all("all => all.map(each => each.offsetWidth)")
    assert min(widths) > 7 * len("card_arrival_late")  # pixels; no name is cut
    page.select_option("#review-class", label="Skipped rows")
    expect(page.locator("#review-rows button")).to_have_count(1)
    assert fits(page)
    page.locator("#review-rows button").press("Enter")
    expect(page.locator("#text")).to_have_text(skipped)


def test_classes_are_described_merged_and_deleted(serve, tab, tmp_path):
    page = tab(serve(make_table(40, 9)), **PHONE)
    page.keyboard.press("c")
    for name in CLASSES:
        page.get_by_label(f"Description of {name}").fill(f"about {name}")
    page.keyboard.press("Enter")
    expect(page.locator("#classes-dialog .undo")).to_be_enabled()
    expect(page.get_by_label("Description of fruit")).to_have_value("about fruit")
    page.get_by_label("The class to merge fruit into").select_option("metal")
    page.get_by_label("Merge fruit", exact=True).press("Enter")
    expect(page.get_by_label("Delete metal")).to_have_text("Delete (6 labels)")
    corpus = read_corpus([tmp_path / "t.csv", tmp_path / "labels.csv"]).corpus
    assert (corpus.counts.tolist(), corpus.descriptions) == ([6, 3], {"water": "about water"}) and fits(page)
    page.get_by_label("Delete metal").dblclick(delay=200)  # the next class's button takes its place
    expect(page.locator("#count")).to_contain_text("3 of 40")
    for count in (3, 4):
        page.locator("#classes-title").press("u")
        expect(page.locator("#class-forms form")).to_have_count(count)
    assert read_corpus([tmp_path / "t.csv", tmp_path / "labels.csv"]).corpus.counts.tolist() == [3, 3, 3]


@pytest.mark.slow
def test_from_groups_to_labels_in_bulk(serve, tab, tmp_path):
    truth = make_table(240, 240).drop_duplicates("text").set_index("text").label
    page = tab(serve(truth.reset_index()[["text"]]), viewport={"width": 360, "height": 1400})
    page.keyboard.press("g")  # before the table is read
    expect(page.locator("#reading")).to_be_empty(timeout=SLOW)
    expect(page.locator("#groups-total")).to_contain_text(f"of the {len(truth)} unlabeled rows")
    n_groups = page.locator("#groups article").count()
    for name, change in (("Split", 1), ("Merge with", 0), ("Set aside", -1)):
        page.get_by_role("button", name=name).first.press("Enter")
        expect(page.locator("#groups article")).to_have_count(n_groups + change)
    page.keyboard.press("u")
    expect(page.locator("#groups article")).to_have_count(n_groups)
    page.get_by_role("button", name="Set aside").first.dblclick(delay=200)
    expect(page.locator("#groups article")).to_have_count(n_groups - 1)
    page.keyboard.press("u")
    expect(page.locator("#groups article")).to_have_count(n_groups)
    assert fits(page)
    page.keyboard.press("Enter")  # names the first
    expect(page.locator("#bulk-rows bdi").nth(2)).to_be_visible()
    texts = page.locator("#bulk-rows bdi").all_text_contents()
    page.keyboard.type("mine\n2\n")
    expect(page.locator("#count")).to_contain_text(f"{len(texts) - 1} of")
    assert labels_in(tmp_path) == dict.fromkeys([texts[0], *texts[2:]], "mine") and fits(page)
    page.keyboard.press("u")
    expect(page.locator("#bulk-rows bdi")).to_have_text(texts)
    expect(page.locator("#bulk-rows input").nth(1)).not_to_be_checked()
    expect(page.locator("#count")).to_have_text(re.compile("^0 of"))

    for count, (word, name) in enumerate({"apple": "fruit", "iron": "metal", "lake": "water"}.items(), 1):
        page.fill("#word", word)
        expect(page.locator("#bulk-rows bdi", has_text=word)).to_have_count(12)
        page.fill("#bulk-class", name)
        page.keyboard.type("\n\n")
        expect(page.locator("#count")).to_contain_text(f"{12 * count} of")
    page.fill("#word", "")
    expect(page.locator("#bulk-rows bdi", has_text=re.compile("^(?!.*lake)")).first).to_be_visible(timeout=SLOW)
    assert (truth[page.locator("#bulk-rows bdi").all_text_contents()] == "water").mean() > 0.7  # the vote's rows
    assert read_corpus([tmp_path / "t.csv", tmp_path / "labels.csv"]).corpus.suggested.sum() == 36  # so never scored


def test_review_pages_through_all_and_stays_open_and_outside_edits_count(serve, tab, tmp_path):
    df = make_table(200, 200).drop_duplicates("text")[:130].rename(columns={"label": "category"})
    page = tab(serve(df.assign(category=df.category[:120])), **PHONE)
    page.keyboard.press("r")
    for shown_rows in ("1 to 50", "51 to 100", "101 to 120"):
        expect(page.locator("#review-total")).to_have_text(f"120 rows; {shown_rows}")
        page.locator("#review-after").dispatch_event("click")
    page.select_option("#review-class", "metal")
    expect(page.locator("#review-total")).to_have_text(f"{(df.category[:120] == 'metal').sum()} rows")
    page.locator("#review-rows select").first.select_option("water")
    expect(page.locator("#review-dialog .undo")).to_be_enabled()
    assert (
        read_table(tmp_path / "labels.csv").category[120:].tolist() == ["water"]
        and page.locator("#review-dialog").is_visible()
    )
    with (tmp_path / "labels.csv").open("a") as file:
        file.write(f"{df.text.iloc[-1]},stone,\n")
    expect(page.locator("#count")).to_contain_text("121 of 130 rows labeled, saved in labels.csv. Your edits")


def test_several_labels_by_mouse_and_under_a_proxys_path(launch, tmp_path, browser):
    process, _ = launch(make_tagged(20, 0), "--multi-label", "|", "--classes", ",".join(CLASSES))
    process.kill(), process.wait()
    url, page = launch()[1], browser.new_page()  # with no flag
    page.route(
        "**/*",
        lambda route: (
            route.fulfill(response=route.fetch(url=route.request.url.replace("/user/me/", "/")))
            if "/user/me/" in route.request.url
            else route.abort()
        ),
    )
    page.goto(url.replace("/?", "/user/me/?"))
    page.click("text=fruit"), page.click("#classes >> text=water")
    page.keyboard.type("/me"), page.keyboard.press("Escape")
    first = press(page, "Enter")
    page.keyboard.type("/me\n")
    assert press(page, "u") != first == shown(page) and page.input_value("#filter") == ""
    page.keyboard.type("13")
    press(page, "Enter")
    assert labels_in(tmp_path) == {first: "fruit|water"}
    assert read_corpus([tmp_path / "t.csv", tmp_path / "labels.csv"]).corpus.classes == CLASSES
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.slow
def test_every_screen_by_keyboard_with_77_classes_on_a_phone(serve, tab, tmp_path):
    df = make_table(240, 60).drop_duplicates("text")
    (tmp_path / "queue.py").write_text("raise SystemExit")
    page, own = tab(serve(df, classes=many_classes()), viewport={"width": 360, "height": 1000}), df.label.notna().sum()
    expect(page.locator("#reading")).to_be_empty(timeout=SLOW)  # so the child has not met queue.py

    page.keyboard.press("b")
    expect(page.locator("#bulk-rows bdi").nth(1)).to_be_visible(timeout=SLOW)
    expect(page.locator("#bulk-accept")).to_be_in_viewport()
    guessed = page.locator("#bulk-rows bdi").all_text_contents()
    assert fits(page)
    page.keyboard.type("1\n")
    expect(page.locator("#count")).to_contain_text(f"{own + len(guessed) - 1} of")
    assert labels_in(tmp_path) == dict.fromkeys(guessed[1:], "fruit")
    page.keyboard.type("u")
    expect(page.locator("#count")).to_contain_text(f"{own} of")
    page.keyboard.press("Escape")

    page.keyboard.press("g")
    expect(page.locator("#groups button").first).to_be_focused()
    assert fits(page)
    page.keyboard.press("Enter")
    expect(page.locator("#bulk-rows bdi").first).to_be_visible()
    grouped = page.locator("#bulk-rows bdi").all_text_contents()
    page.keyboard.type("Class number 71\n\n")
    expect(page.locator("#count")).to_contain_text(f"{own + len(grouped)} of")
    assert labels_in(tmp_path) == dict.fromkeys(grouped, "class_number_71")
    page.keyboard.press("Escape")

    for key in ("r", "Tab", "End"):  # the last class's rows
        page.keyboard.press(key)
    expect(page.locator("#review-rows select")).to_have_count(len(grouped))
    assert fits(page)
    page.keyboard.press("Escape")

    page.keyboard.press("c")
    expect(page.locator("#class-forms form")).to_have_count(78)
    assert fits(page)
    page.get_by_label("Merge class_number_71", exact=True).press("Enter")  # into the first
    expect(page.locator("#class-forms form")).to_have_count(77)
    assert labels_in(tmp_path) == dict.fromkeys(grouped, "fruit")


def test_only_the_rows_that_were_in_view_are_labeled(serve, tab, tmp_path):
    df = pd.DataFrame({"text": [f"apple {number} " + "and some more " * 12 for number in range(12)]})
    page = tab(serve(df, classes=CLASSES), **PHONE)
    page.keyboard.type("fapple")
    expect(page.locator("#bulk-rows bdi")).to_have_count(12)
    texts = page.locator("#bulk-rows bdi").all_text_contents()
    page.keyboard.type("\nfruit\n\n")
    expect(page.locator("#bulk-dialog .undo")).to_be_enabled()
    seen = len(labels_in(tmp_path))
    assert 0 < seen < 4 and list(labels_in(tmp_path)) == texts[:seen]
    expect(page.locator("#bulk-rows bdi")).to_have_text(texts[seen:])
    for row in page.locator("#bulk-rows .item").all():
        row.evaluate("row => new Promise(done => (row.scrollIntoView(), setTimeout(done, 50)))")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_contain_text("12 of 12")


def test_an_older_copy_and_rows_of_ones_own_in_a_plain_file(serve, tab, tmp_path):
    (file := tmp_path / "labels.csv").write_text("text,label,notes\nplum,fruit,sure\n")
    page = tab(serve(make_table(40, 0)[["text"]], classes=CLASSES))
    first, older = press(page, "1"), file.read_bytes()
    second = press(page, "2")
    file.write_bytes(older + b"pear,fruit\n")
    expect(page.locator("#lost")).to_contain_text("removed or changed 1 label in")
    page.click("#bring-back")
    expect(page.locator("#lost")).to_be_hidden()
    page.keyboard.press("c")
    page.get_by_label("Name of fruit").fill("food")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Delete food")).to_have_text("Delete (3 labels)")
    assert labels_in(tmp_path) == {"plum": "food", first: "food", "pear": "food", second: "metal"}
    assert read_table(file).notes[0] == "sure"


def test_a_colleagues_row_is_asked_blind_and_review_settles_the_dispute(serve, tab, tmp_path):
    df = make_table(60, 0).drop_duplicates("text")[["text"]]
    df[:10].assign(label="water", suggested_by=PICKED).to_csv(tmp_path / "ann.csv", index=False)
    page = tab(serve(df, "ann.csv", classes=CLASSES))
    expect(page.locator("#count")).to_contain_text("10 of")
    assert not {press(page, "1") for _ in range(3)} & set(df.text[:10])
    expect(page.locator("#why")).to_contain_text("A colleague")
    assert page.locator("#classes .guess, #classes [aria-pressed=true]").count() == 0
    again = press(page, "2")
    assert not {press(page, "1") for _ in range(4)} & set(df.text[:10])
    expect(page.locator("#disputed")).to_contain_text("1 row")
    page.keyboard.press("r")
    expect(page.locator("#review-rows .text").first).to_have_text(f"{again}you: metal; ann.csv: water")
    page.locator("#review-rows select").first.select_option("water")
    expect(page.locator("#disputed")).to_be_empty()
    corpus = read_corpus([tmp_path / name for name in ("t.csv", "ann.csv", "labels.csv")]).corpus
    assert dict(corpus.items.to_numpy())[again] == "water" and len(corpus.labels) == 17
    page.locator("#review-word").fill(again), page.keyboard.press("Enter"), page.keyboard.press("u")
    expect(page.locator("#disputed")).to_contain_text("1 row")


def test_a_second_round_keeps_the_first_tables_labels_and_its_skips(tab, tiny, tmp_path):
    may, file = make_table(20, 6).drop_duplicates("text"), tmp_path / "labels.csv"
    june = make_table(20, 0, seed=1)[["text"]].rename(columns={"text": "body"})

    @contextmanager
    def sitting(table):
        served = label(table, file, model=tiny(), wait=False)
        try:
            yield (page := tab(served.url))
            page.close()
        finally:
            served.stop()

    with sitting(may) as page:
        first, skipped = press(page, "1"), press(page, "s")
    with sitting(june) as page:
        second, _ = press(page, "1"), press(page, "s")
    with sitting(may) as page:
        page.keyboard.press("r")
        page.select_option("#review-class", label="Skipped rows")
        expect(page.locator("#review-rows button")).to_have_text([skipped])
    labels = dict(read_corpus([june, file]).corpus.items.dropna().to_numpy())
    assert labels == dict(may.dropna().to_numpy()) | {first: "fruit", second: "fruit"}


def test_the_passage_behind_a_guess_is_shown_and_stands_for_its_text_in_lists(serve, tab):
    df = make_buried(90)
    page = tab(serve(df[["text", "label"]]))
    expect(page.locator("#passage")).to_be_hidden()  # the first row is drawn at random
    expect(page.locator("#reading")).not_to_be_empty()
    expect(page.locator("#reading")).to_be_empty(timeout=SLOW)
    while "random" in page.locator("#why").text_content() or not page.locator(".guess").count():
        press(page, "1")
    passage = page.locator("#passage mark").text_content()
    assert df.passage[df.text == shown(page)].item() in passage and len(passage) < 150
    page.keyboard.type("fapple")
    expect(page.locator("#bulk-rows")).to_contain_text("apple")
