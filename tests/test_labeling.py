"""The labeling page, served by the real command and driven in a real browser."""

import http.client
import json
import re
import shutil
import socket
import subprocess
import sys
from urllib.parse import urlparse

import pandas as pd
import pytest
from helpers import FIXTURES, make_table, make_tagged
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from fastai_lp.all import Classifier, InputError, label, read_table, sample_tickets
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.table import Columns
from fastai_lp.corpus.targets import kind_for
from fastai_lp.data.rows import DEFAULT_MODEL
from fastai_lp.io.columns import AT_RANDOM, PICKED
from fastai_lp.labeling.book import LabelBook

CLASSES = ["fruit", "metal", "water"]
SLOW = 180_000  # milliseconds, for a child process to import and to train


@pytest.fixture
def serve(tmp_path, tiny):
    """Start the command on a table, and return its process and its address."""
    processes = []

    def start(df=None, *flags, model=None):
        if df is not None:
            df.to_csv(tmp_path / "t.csv", index=False)
        command = [
            sys.executable,
            "-m",
            "fastai_lp",
            "label",
            "t.csv",
            "--out",
            "labels.csv",
            "--model",
            model or tiny(),
        ]
        processes.append(subprocess.Popen([*command, *flags], cwd=tmp_path, stdout=subprocess.PIPE, text=True))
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


def test_from_names_to_a_saved_model(serve, tab, tmp_path):
    truth = sample_tickets("test").set_index("text").label
    names = sorted(set(truth))
    _, url = serve(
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


def test_undo_skip_and_a_restart_after_a_kill(serve, tab, tmp_path):
    process, url = serve(make_table(40, 0)[["text"]], "--classes", "fruit,metal")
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

    page = tab(serve(None, "--classes", "fruit,metal")[1])
    expect(page.locator("#count")).to_contain_text("2 of 40")
    third = press(page, "3")
    assert third != skipped and on_disk(tmp_path) == {first: "fruit", second: "water", third: "water"}


def test_two_tabs_lose_nothing_of_each_others(serve, tab, tmp_path):
    _, url = serve(make_table(40, 0)[["text"]], "--classes", ",".join(CLASSES))
    one, two = tab(url), tab(url)
    given = {press(page, key): CLASSES[int(key) - 1] for page, key in [(one, "1"), (two, "2"), (two, "2"), (one, "1")]}
    assert len(given) == 4 and on_disk(tmp_path) == given

    two.keyboard.press("r")
    two.locator("#rows button", has_text=(last := list(given)[-1])).click()
    expect(two.locator("#text")).to_have_text(last)
    press(two, "3")
    one.keyboard.press("u")
    expect(one.locator("#error")).to_contain_text("Another tab has changed this row to water")
    assert on_disk(tmp_path) == given | {last: "water"}


def test_markup_stays_text_by_keyboard_alone_in_a_narrow_dark_window(serve, tab, tmp_path):
    text, name = "=1+1 <img src=x onerror=alert(1)> </script> " + "W" * 300, "<svg onload=alert(2)>"
    df = pd.concat([make_tagged(20, 0), pd.DataFrame({"text": [text], "<i>note</i>": "<b>x</b>"})])
    page = tab(
        serve(df, "--multi-label", "|", "--classes", "fruit,metal")[1],
        viewport={"width": 340, "height": 640},
        color_scheme="dark",
    )
    page.keyboard.press("c")
    page.keyboard.type(f"{name}\n")
    expect(page.locator("#class-forms form")).to_have_count(4)
    page.keyboard.press("Escape")
    page.keyboard.type("fONERROR")
    expect(page.locator("#total")).to_have_text("1 row")
    page.keyboard.press("ArrowDown"), page.keyboard.press("Enter")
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
        body = json.dumps({"tab": "", "row": 20, "classes": [0], "was": None})
        connection.request("POST" if path.startswith("/api") else "GET", path, body, headers)
        return connection.getresponse().status

    try:
        foreign = [{"Origin": "http://example.com"}, {"Origin": "null"}, {"Host": f"example.com:{address.port}"}]
        for headers in [{}, {"X-Token": "wröng"}, *(token | each for each in foreign)]:
            assert {status_of(path, **headers) for path in ("/", "/report", "/api/label")} == {403}, headers
        assert read_table(tmp_path / "labels.csv").empty and status_of("/api/close", **token) == 404
        assert status_of(**token) == 200 and len(read_table(tmp_path / "labels.csv")) == 1
        assert address.hostname == "127.0.0.1"
        with pytest.raises(InputError, match="Another labeling page"):
            label(make_table(), tmp_path / "labels.csv", wait=False)
        with pytest.raises(InputError, match="Can't listen on port"):
            label(make_table(), tmp_path / "other.csv", port=address.port, wait=False)
    finally:
        page.stop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address.hostname, address.port))


def test_no_other_file_is_overwritten(tmp_path):
    make_table().to_csv(table := tmp_path / "t.csv", index=False)
    for df, cause in ((table, "a file of their own"), (make_table(), "not from fastai-lp label")):
        with pytest.raises(InputError, match=cause):
            label(df, table, wait=False)


def book_of(df, file, multi_label=None):
    return LabelBook(df, Columns(), kind_for(multi_label), dict.fromkeys(CLASSES, ""), None, file)


def named(book):
    names = list(book.state.classes)
    return {book.texts.text[row]: {names[i] for i in entry.classes} for row, entry in book.state.entries.items()}


CHANGES = st.tuples(st.integers(0, 7), st.none() | st.integers(0, 2)) | st.tuples(
    st.integers(0, 2), st.sampled_from(["=a", "007", "NA", "fruit"])
)


@settings(max_examples=25)
@given(st.lists(CHANGES, max_size=8), st.sampled_from([None, "|"]))
def test_after_any_changes_a_restart_and_train_see_what_the_page_did(tmp_path_factory, changes, multi_label):
    df, file = make_table(8, 3), tmp_path_factory.mktemp("book") / "labels.csv"
    book = book_of(df, file, multi_label)
    book.commit(classes=book.state.classes)
    for place, value in changes:
        if not isinstance(value, str):
            book.set_label(place, None if value is None else [value], PICKED)
        elif value not in book.state.classes:
            book.name_class(place, value, "")
    again = book_of(df[::-1], file, multi_label)
    assert named(again) == named(book) and list(again.state.classes) == list(book.state.classes)
    items = read_corpus([df, file], multi_label=multi_label, classes=book.state.classes).corpus.items
    assert {text: {cell} for text, cell in items.dropna().to_numpy()} == named(book) and len(items) == 8
    assert set(read_corpus([df, file], multi_label=multi_label, classes=book.state.classes).corpus.classes) == set(
        book.state.classes
    )


def test_a_label_outlives_its_row_and_a_failed_write_changes_nothing(tmp_path):
    df, file = make_table(8, 0), tmp_path / "labels.csv"
    book_of(df, file).set_label(0, [1], PICKED)
    (book := book_of(df[1:], file)).set_label(0, [2], PICKED)
    assert read_table(file).set_index("text").label.to_dict() == {df.text[0]: "metal", df.text[1]: "water"}
    file.unlink(), file.mkdir()
    with pytest.raises(OSError):
        book.set_label(1, [0], PICKED)
    assert len(book.state.entries) == 2


def test_a_sitting_of_format_1_goes_on(tmp_path):
    shutil.copytree(FIXTURES / "labeling-1", tmp_path, dirs_exist_ok=True)
    book = book_of(make_table(8, 0), tmp_path / "labels.csv")
    assert book.state.classes == {"fruit": "", "ore": "dug up", "water": ""}
    assert book.state.entries == {0: ((0,), PICKED), 1: ((1,), AT_RANDOM)} and book.state.skipped == {2}
