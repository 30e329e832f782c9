"""Shares that are corrected for the model's mistakes, and drift on top of them."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, make_table, make_tagged
from hypothesis import given
from hypothesis import strategies as st
from quapy.method.aggregative import EMQ
from scipy import stats

from fastai_lp import compat, counting
from fastai_lp.all import Classifier, InputError, count, demo, drift, sample_tickets, train
from fastai_lp.cli import main
from fastai_lp.corpus.table import Columns, fingerprints
from fastai_lp.corpus.targets import OneLabel, kind_for
from fastai_lp.io.marks import AT_RANDOM, PICKED, SUGGESTED
from fastai_lp.io.periods import Grouping
from fastai_lp.runtime.decision import Decision, Reading
from fastai_lp.runtime.record import RunRecord
from fastai_lp.runtime.reference import Profile, TrackRecord, kept_rows
from fastai_lp.stats.shares import Labeled, Seen, added, estimate, likeliest_shares, tally

CLASSES, EVEN, SHIFTED = ["bad", "fair", "good"], [1 / 3] * 3, [0.05, 0.3, 0.65]


def texts(shares, rows, seed=0, clarity=1.5, several=False, moved=0.0):
    """Each text spells its own logits, so the `Literal` model is as weak as `clarity` makes it."""
    rng = np.random.default_rng(seed)
    truth = rng.random((rows, 3)) < shares if several else rng.multinomial(1, shares, rows) > 0
    logits = clarity * (clarity * (truth - 0.5) + rng.normal(size=truth.shape)) + [moved, 0, 0]
    labels = ["|".join(np.array(CLASSES)[row]) or "none" for row in truth]
    return pd.DataFrame({"text": [" ".join(map(str, row)) for row in logits.round(5)], "label": labels})


class Literal:
    """A scorer that was checked on so many `labels`."""

    classes, columns, max_len, keep, rows_at_once, subwords = CLASSES, Columns(), 9, "start", 500, None
    finder = None

    def __init__(self, labels=600, multi_label=None, **options):
        self.multi_label, kind = multi_label, kind_for(multi_label)
        self.decision = Decision(threshold=kind.usual_threshold, familiar_from=-20)
        self.held, unseen = (texts(EVEN, n, 90 + n, several=bool(multi_label), **options) for n in (labels, 500))
        targets = kind.encode(kind.parse(self.held.label), CLASSES)
        self.provenance = RunRecord(
            reference=Profile.of(self.read(unseen.text), kind, None).to_json() | {"unseen": True},
            held_out=kept_rows(kind.probs(self.read(self.held.text).logits), targets),
            fingerprints=" ".join(fingerprints(self.held[["text"]])),
        ).to_json()

    def read(self, texts, pairs=None):
        logits = np.array([text.split() for text in texts], float).reshape(-1, 3)
        return Reading(logits, -np.abs(logits).max(1), logits)


@pytest.fixture(scope="module")
def weak():
    return Classifier(Literal())


def holds(found, df):
    truth = found["class"].map(df.label.str.get_dummies().mean()).fillna(0).round(4)
    return truth.between(found.low, found.high)


def with_labels(df, rows):
    return df.assign(label=df.label.where(df.index.isin(rows)))


def test_a_class_of_5_or_65_percent_is_in_the_intervals_of_count_and_drift_and_not_in_those_of_the_answers(weak):
    df = texts(SHIFTED, 2000)
    answered = pd.Series(weak.predict(df.text)).value_counts(normalize=True)
    assert answered["bad"] > 0.12 and answered["good"] < 0.58
    found, moved = count(weak, df[["text"]]), drift(weak, df)
    assert holds(found, df).all() and (found.high - found.low < 0.25).all()
    assert found.share.sum() == pytest.approx(1, abs=1e-3)
    now = {each["label"]: [each["now"], *each["now_interval"]] for each in moved.classes}
    assert np.allclose([now[label] for label in CLASSES], found[["share", "low", "high"]], atol=0.01)
    assert all(each["before_interval"][0] < 1 / 3 < each["before_interval"][1] for each in moved.classes)
    assert any("'bad' went from" in alarm for alarm in moved.alarms)


def test_each_of_several_labels_has_its_own_share():
    model, df = Classifier(Literal(multi_label="|", clarity=2)), texts([0.02, 0.5, 0.9], 1500, several=True, clarity=2)
    for table in (df[["text"]], with_labels(df, range(200))):
        found = count(model, table)
        assert holds(found, df).all() and (found.high - found.low < 0.25).all() and found.share.sum() > 1.3


def test_thin_evidence_gives_a_wide_interval_and_the_advised_labels_narrow_it(capsys):
    model, df = Classifier(Literal(12)), texts(SHIFTED, 3000)
    thin = count(model, df[["text"]])
    advised = int(capsys.readouterr().err.split("Labels on about ")[1].split()[0])
    narrowed = count(model, with_labels(df, range(advised)))
    assert (thin.high - thin.low).max() > 0.3 and 0.05 < (narrowed.high - narrowed.low).max() < 0.11
    blind = count(Classifier(Literal(0)), df[["text"]])
    assert (blind.low.max(), blind.high.min()) == (0, 1) and "no evidence" in capsys.readouterr().err


def test_random_labels_hold_when_the_texts_have_moved_and_tell_of_a_new_class(weak, capsys):
    df = texts(SHIFTED, 2000, seed=1, moved=3)
    assert not holds(count(weak, df[["text"]]), df).all()
    assert holds(count(weak, with_labels(df, range(300))), df).all()
    df.loc[df.index % 5 == 0, "label"] = "spam"
    found = count(weak, with_labels(df, range(300)))
    assert found["class"].tolist() == [*CLASSES, "spam"] and holds(found, df).all() and found.high[3] < 0.26
    assert "The model has no class 'spam'" in capsys.readouterr().err
    assert holds(count(weak, with_labels(df, range(10))), df).all()


@pytest.mark.parametrize("picked", ["a class", "unsure", "mistakes", "marked", "said so", "trained"])
def test_labels_that_were_picked_count_only_for_their_own_rows(weak, picked, capsys):
    df = pd.concat([texts(SHIFTED, 2000), weak.scorer.held[:100]], ignore_index=True)
    rows = {
        "a class": df.index[df.label == "fair"],
        "unsure": weak.predict_proba(df.text).max(1).argsort(),
        "mistakes": df.index[df.label != weak.predict(df.text)][:40],
        "trained": df.index[2000:],
    }.get(picked, df.index)[:100]
    table = with_labels(df, rows).assign(**{SUGGESTED: PICKED} if picked == "marked" else {})
    found = count(weak, table, labels={"said so": "picked", "trained": "random"}.get(picked))
    assert holds(found, df).all() and "the model's held-out labels" in capsys.readouterr().err


def test_rows_that_are_marked_as_random_are_used_beside_picked_ones(weak, capsys):
    df = texts(SHIFTED, 1000, moved=3)
    marks = pd.Series(PICKED, df.index[df.label == "fair"][:100])
    marks = pd.concat([marks, pd.Series(AT_RANDOM, df.drop(marks.index).sample(100, random_state=0).index)])
    assert holds(count(weak, with_labels(df, marks.index).assign(**{SUGGESTED: marks})), df).all()
    assert "labels of random rows" in capsys.readouterr().err


def test_a_table_that_is_all_labeled_is_counted_exactly_unless_its_labels_are_ignored(weak):
    df = texts(SHIFTED, 50).sample(200, replace=True, random_state=0, ignore_index=True).assign(annotator="Ann")
    found = count(weak, df)
    assert found.low.tolist() == found.high.tolist() == df.label.value_counts(normalize=True)[CLASSES].tolist()
    pd.testing.assert_frame_equal(count(weak, df, labels="ignored"), count(weak, df[["text"]]))
    marked = df.assign(label=["fair"] + ["N/A"] * 199)
    pd.testing.assert_frame_equal(count(weak, marked), count(weak, marked.replace("N/A", None)))


def test_copies_and_unfamiliar_texts_widen_the_interval(weak):
    df = texts(EVEN, 3000)[["text"]]
    few, foreign = df[:15], df.assign(text=df.text.where(df.index % 2 == 0, [f"0 0 {30 + i}" for i in df.index]))
    usual, copied, strange = (
        count(weak, each).eval("high - low").mean() for each in (df, pd.concat([few] * 200), foreign)
    )
    assert copied > 1.8 * usual and strange > 0.5


def by_month():
    parts = [texts([bad, 0.3, 0.7 - bad], 600, month) for month, bad in enumerate([0.05, 0.25, 0.5])]
    df = pd.concat(
        [
            part.assign(sent=[f"2025-0{i + 1}-{1 + j % 28:02} 23:30+0{j % 3}:00" for j in range(600)])
            for i, part in enumerate(parts)
        ]
    )
    return df.sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(("labeled", "basis"), [(0, "model"), (60, "pooled"), (300, "random")])
def test_the_command_streams_a_file_by_month(weak, labeled, basis, tmp_path, monkeypatch, capsys):
    table = with_labels(df := by_month(), range(labeled))
    whole = count(weak, table, by="sent", every="month")
    pd.concat([table, pd.DataFrame({"text": [" "], "sent": ["2025-04-01"]})]).to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(counting, "as_classifier", lambda *_: weak)
    monkeypatch.setattr(counting, "_ROWS_AT_ONCE", 250)
    for _ in range(2):  # the second over the first's output
        capsys.readouterr()
        assert (
            main(["count", f"{tmp_path}", f"{tmp_path}/t.csv", "--by=sent", "--every=month", f"--out={tmp_path}/o"])
            == 0
        )
    printed, notes = capsys.readouterr()
    found = pd.read_csv(io.StringIO(printed))
    assert list(found) == ["sent", "class", "share", "low", "high"] and "Leaving out 1 row with no text" in notes
    for other in (whole, pd.read_csv(tmp_path / "o/shares.csv")):
        pd.testing.assert_frame_equal(found, other, check_dtype=False, atol=2e-4)
    held = [holds(rows, df[df.sent.str.startswith(month)]) for month, rows in found.groupby("sent")]
    assert len(held) == 3 and np.sum(held) >= 8 and found.share[::3].is_monotonic_increasing
    assert {(row["rows"], row["basis"]) for row in json.loads((tmp_path / "o/count.json").read_text())["shares"]} == {
        (600, basis)
    }


def test_the_page_plots_each_class_and_shows_markup_as_text(weak, tmp_path, browser):
    df, markup = by_month().rename(columns={"sent": "<i>"}), "<img src=x onerror=alert(1)>"
    count(
        weak,
        with_labels(df.assign(label=df.label.replace("bad", markup)), range(300)),
        by="<i>",
        every="week",
        out=tmp_path,
    )
    page = browser.new_page(viewport={"width": 360, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    assert (
        sorted(page.locator("figcaption").all_inner_texts()) == [markup, *CLASSES]
        and not page.locator("img, i").count()
    )
    assert not page.evaluate("document.documentElement.scrollWidth > innerWidth") and df.text[0] not in page.content()


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        (["03/04/2025", "05/04/2025"], {"by": "when", "every": "day"}, "either the day or the month"),
        (["2025-03-04", "soon"], {"by": "when", "every": "day"}, "'soon', which can't be read"),
        (["a", "b"], {"by": "who"}, "no column 'who'"),
        (["a", "b"], {"every": "day"}, "as --by"),
        (["a", "b"], {"label_col": "tag"}, "no column 'tag'"),
        (["a", "b"], {"label_col": "when"}, "--labels ignored"),
        (["", " "], {"text_col": "when"}, "No row has a text"),
    ],
)
def test_bad_input_is_refused_with_its_cause(weak, cells, options, cause):
    with pytest.raises(InputError, match=cause):
        count(weak, texts(EVEN, 2)[["text"]].assign(when=cells), **options)


@given(st.lists(st.dates(pd.Timestamp("1990").date(), pd.Timestamp("2090").date()), min_size=1), st.data())
def test_a_date_has_its_period_however_it_is_written(days, data):
    days = pd.to_datetime(pd.Series([pd.Timestamp("2025-03-31").date(), *days]))
    form = data.draw(
        st.sampled_from([None, "%Y-%m-%dT23:59:00Z", "%d.%m.%Y", "%m/%d/%Y 1:05 PM", "%d/%m/%Y", "%Y%m%d"])
    )
    df = pd.DataFrame({"at": days.dt.strftime(form) if form else days})
    assert Grouping("at", "week")(df).tolist() == (days - pd.to_timedelta(days.dt.weekday, "D")).astype(str).tolist()


@given(st.integers(0, 999), st.integers(1, 60), st.integers(0, 40), st.sampled_from([2, 3, 12]), st.booleans())
def test_any_tally_adds_up_and_gives_ordered_shares(seed, rows, labels, classes, several):
    rng, kind = np.random.default_rng(seed), kind_for("|" if several else None)
    scores, held = (kind.probs(rng.normal(size=(n, classes)) * 10 ** rng.uniform(-2, 2)) for n in (rows, labels))
    seen, is_first = Seen(scores, rng.integers(256, size=rows), *np.zeros((2, rows))), rng.random(rows) < 0.5
    cells = tally(kind, seen)
    assert np.allclose(cells, added(tally(kind, seen.subset(is_first)), tally(kind, seen.subset(~is_first))))
    found = estimate(kind, cells, Labeled(held, kind.indicators(kind.drawn(held, rng), classes)), labels > 30)
    assert (np.diff([0 * found.low, found.low, found.share, found.high, 1 + 0 * found.low], axis=0) >= 0).all()


def test_the_arithmetic_is_that_of_quapy_and_of_the_regression_estimator(weak):
    probs, kind = weak.predict_proba((df := texts(SHIFTED, 900)).text), OneLabel()
    assert likeliest_shares(probs, np.ones(900)) == pytest.approx(EMQ.EM(np.array(EVEN), probs, 1e-9)[0], abs=1e-3)
    said, truth = np.eye(2)[1 * (probs.argmax(1) == 2)], np.eye(2)[1 * (df.label == "good")]
    cells = tally(kind, Seen(said[300:], np.arange(600), *np.zeros((2, 600))))
    found, line = (
        estimate(kind, cells, Labeled(said[:300], truth[:300]), True),
        stats.linregress(said[:300, 1], truth[:300, 1]),
    )
    assert found.share[1] == pytest.approx(line.intercept + line.slope * said[300:, 1].mean())
    spread = line.stderr * said[:300, 1].std() * (1 + 300 / 600) ** 0.5
    assert found.high[1] - found.share[1] == pytest.approx(1.96 * spread, rel=0.03)


@pytest.mark.parametrize("name", ["model", "onnx", "int8", "static"])
def test_every_form_of_a_model_has_its_evidence(exports, name):
    df = make_table(600, 600, seed=7).query("label == 'fruit' or index < 90")
    found = count(exports / name, df[["text"]])
    assert holds(found, df).all() and (found.high - found.low < 0.4).all()
    assert len(TrackRecord.of(model := Classifier(exports / name)).held.scores) > 80 and model.record.held_out


def test_a_run_with_several_labels_keeps_its_evidence_and_one_with_no_check_has_none(tiny):
    for check, is_blind in ((True, False), (False, True)):
        learn = train(make_tagged(200, 90), "quick", model=tiny(), multi_label="|", check=check)
        found = count(learn, (df := make_tagged(300, 300, seed=1))[["text"]])
        assert holds(found, df).all() and (found.high - found.low == 1).all() == is_blind


def test_count_needs_no_torch_sklearn_or_matplotlib(exports, tmp_path):
    with_labels(make_table(200, 200, seed=7), range(50)).assign(day=np.arange(200) % 2).to_csv(tmp_path / "t.csv")
    code = (
        "import sys, fastai_lp.cli as c; sys.exit(c.main() or len({'torch', 'sklearn', 'matplotlib'} & {*sys.modules}))"
    )
    command = ["count", exports / "static", tmp_path / "t.csv", "--by", "day", "--out", tmp_path / "o"]
    printed = subprocess.check_output([sys.executable, "-c", code, *command], text=True)
    assert len(printed.splitlines()) == 7 and (tmp_path / "o/report.html").read_text().count("<svg") == 3


@pytest.mark.parametrize(
    "model", ["0.1.0/model", "0.2.0/model", "0.2.0/onnx", "0.3.0/model", "0.3.0/onnx", "0.3.0/static"]
)
def test_an_earlier_model_counts_as_far_as_its_evidence_goes(model, capsys):
    df = make_table(600, 600, seed=7).query("label == 'fruit' or index < 90")
    found, is_blind = count(FIXTURES / f"release-{model}", df[["text"]]), model in ("0.1.0/model", "0.3.0/static")
    assert holds(found, df).all() and (found.high - found.low == 1).all() == is_blind
    assert ("no evidence" in (notes := capsys.readouterr().err)) == is_blind and "trained again" in notes
    if model.startswith("0.3"):
        assert drift(FIXTURES / f"release-{model}", df).classes[0]["label"] == "fruit"


def test_an_earlier_check_gives_back_its_counts():
    per_class = [{"rows": 5, "given": 4, "found": 3}, {"rows": 2, "given": 3, "found": 1}]
    check = {"rows": 7, "per_class": per_class, "mistakes": [[0, 1, 2], [1, 0, 1]]}
    for several in (False, True):
        answers, truth = compat.held_out_answers(check, ["a", "b"], several)
        assert np.array([truth, answers, truth * answers]).sum(1).T.tolist() == [[5, 4, 3], [2, 3, 1]]
    assert not len(compat.held_out_answers(check | {"mistakes": [[0, 1, 2]]}, ["a", "b"], False)[0])


def test_drift_sees_a_third_of_a_new_kind_of_question_from_a_small_table_and_says_what_it_could_see(tmp_path):
    kinds = {"place": "Where is", "person": "Who built", "reason": "Why do people like", "number": "How much is"}
    things = [
        f"{a} {b}"
        for a in ["old", "red", "first", "tallest", "new", "Dutch", "stone", "royal", "lost", "west"]
        for b in NOUNS
    ]
    df = pd.DataFrame(
        [(f"{start} the {thing}?", name) for thing in things for name, start in kinds.items()],
        columns=["text", "label"],
    )
    df = df.sample(frac=1, random_state=0)
    known = df[df.label != "number"].reset_index(drop=True)
    learn = train(with_labels(known[:240], range(40)), "quick", model="sentence-transformers/all-MiniLM-L6-v2")
    assert not drift(learn, known[240:]).moved
    found = drift(learn, pd.concat([known[240:320], df[df.label == "number"][:40]]), out=tmp_path)
    assert found.moved and 0.05 < found.smallest["group"] < 1 / 3
    assert f"has to be {found.smallest['group']:.0%} of these" in (tmp_path / "report.html").read_text()


NOUNS = ["bridge", "tower", "ship", "castle", "clock", "museum", "temple", "railway", "canal", "statue", "mill", "fort"]


def test_the_smallest_shift_falls_with_more_rows_and_twice_that_is_seen(weak):
    few, many = (drift(weak, texts(EVEN, rows, seed=3)) for rows in (60, 600))
    assert not few.moved and not many.moved and few.smallest["shift"] > 2 * (shift := many.smallest["shift"])
    assert drift(weak, texts([1 / 3 + 2 * shift, 1 / 3 - shift, 1 / 3 - shift], 600)).moved


@pytest.mark.parametrize(("others", "copies"), [(300, 100), (0, 500), (3, 500)])
def test_drift_alarms_at_a_flood_of_one_text(exports, others, copies):
    df = pd.concat(
        [make_table(others, 0, seed=7), pd.DataFrame({"text": ["pear of the tin", "Pear of  the tin"] * (copies // 2)})]
    )
    assert (
        f"{copies} rows, or {copies / len(df):.0%}, have the same text as row {others + 1}."
        in drift(exports / "onnx", df).alarms
    )


def test_copies_that_the_training_table_had_too_are_no_flood(tiny):
    def with_copies(df):
        return df.assign(text=df.text.mask((df.index % 4 == 0) & df.label.isna(), "very very"))

    learn = train(with_copies(make_table(400, 60)), "quick", model=tiny())
    assert not drift(learn, with_copies(make_table(300, 0, seed=7))).moved


@pytest.mark.slow
def test_the_demos_model_does_not_drift_on_its_own_test_rows(tmp_path):
    demo(tmp_path)
    assert not drift(tmp_path, sample_tickets("test")).moved
