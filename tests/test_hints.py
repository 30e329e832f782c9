"""Hints are evidence, and never labels."""

import numpy as np
import pandas as pd
import pytest
from helpers import TOPICS, make_table, make_tagged
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import Classifier, InputError, RunRecord, get_recipe, suggest, train
from fastai_lp.cli import main
from fastai_lp.corpus.hints import class_finder
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import UNLABELED
from fastai_lp.corpus.table import Columns
from fastai_lp.corpus.targets import OneLabel
from fastai_lp.data.tasks import make_task
from fastai_lp.labeling.book import Entry, State
from fastai_lp.labeling.guide import Guide
from fastai_lp.methods.plan import usual_plan
from fastai_lp.runtime.reference import Profile


def hinted(n=240, labeled=30, right=0.85):
    """A table whose every other text says nothing of its class, so that only a hint can tell; and the true labels."""
    df, rng = make_table(n, n), np.random.default_rng(0)
    df["text"] = [f"{text if i % 2 else 'the of some'} {rng.integers(1e6)}" for i, text in enumerate(df.text)]
    truth, df["llm"] = df.label.copy(), df.label.where(rng.random(n) < right, rng.choice(list(TOPICS), n))
    return df.assign(label=truth.where(df.index < labeled)), truth


def labels_for(df, tmp_path, model, **options):
    learn = train(df, "quick", model=model, labels_out=tmp_path / "labels.csv", **options)
    return pd.read_csv(tmp_path / "labels.csv"), RunRecord.from_json(learn.model.provenance)


@given(st.sampled_from(["card_arrival", "Top-up failed", "C++", "2.5"]), st.sampled_from(["", ".", "!", '"', " "]))
def test_an_answer_is_matched_whatever_its_case_and_punctuation(label, mark):
    find = class_finder(["card_arrival", "Top-up failed", "C++", "2.5", "25"])
    assert find(f"{mark}{label.upper().replace('_', ' ')}{mark}") == label


def test_the_command_weighs_hints_and_scores_only_trusted_labels(tiny, tmp_path, capsys):
    df, truth = hinted()
    df["llm"] = df.llm.str.upper().add(".").mask(df.index % 40 == 39, "I can't say").mask(df.index == 0, "")
    df["old tag"] = np.random.default_rng(1).choice(list(TOPICS), len(df))
    df.to_csv(tmp_path / "t.csv", index=False)
    flags = f"--method quick --model {tiny()} --out {tmp_path}/m --labels-out {tmp_path}/labels.csv".split()
    assert main(["train", f"{tmp_path}/t.csv", *flags, "--hint-col", "llm,old tag"]) == 0
    assert "answer for 233 rows. It matches no class in 6 other answers" in capsys.readouterr().err

    written, record = pd.read_csv(tmp_path / "labels.csv"), Classifier.load(tmp_path / "m").record
    assert list(written) == [*df, "prediction", "confidence"] and written.prediction[:30].equals(written.label[:30])
    assert (written.prediction == truth)[30:].mean() > 0.85
    scores = {entry["hint"]: entry for entry in record.check.hints}
    assert scores["llm"]["score"] == (df.llm.str[:-1].str.lower() == truth)[:30].mean()
    assert (scores["llm"]["answered"], record.check.rows, record.labeled_rows) == (29, 30, 30)
    assert scores[None]["score"] > record.check.right_rows / 30 + 0.1  # the saved model sees no hint
    assert "our labels for the table" in (tmp_path / "m/report.html").read_text()


def test_a_random_hint_changes_little(tiny, tmp_path):
    df = make_table(240, 30).assign(tag=np.random.default_rng(0).choice(list(TOPICS), 240))
    assert (labels_for(df, tmp_path, tiny(), hint_col="tag")[0].prediction == make_table(240, 240).label).mean() > 0.97


def test_only_hints_that_follow_the_texts_become_a_view(tiny, tmp_path):
    df = hinted()[0].assign(tag=np.random.default_rng(1).choice(list(TOPICS), 240), same="fruit", few=None)
    df.loc[:5, "few"] = df.llm[:6]
    _, record = labels_for(df, tmp_path, tiny(), hint_col=["llm", "tag", "same", "few"], check=False)
    assert [name for name in record.view_weights if "hint" in name] == ["its likely hint in 'llm'"]


def test_with_no_trusted_label_the_hints_name_the_classes(tiny, tmp_path, capsys):
    df, truth = hinted(labeled=0)
    written, record = labels_for(
        df.drop(columns="label").rename(columns={"llm": "tag"}), tmp_path, tiny(), hint_col="tag"
    )
    assert "accuracy is unknown" in capsys.readouterr().out and record.check is None
    assert (written.prediction == truth)[1::2].mean() > 0.9


@pytest.mark.parametrize("labeled", [40, 0])
def test_several_labels_a_row(tiny, tmp_path, labeled):
    truth = make_tagged(200, 200).label
    df = make_tagged(200, labeled).assign(llm=truth.str.title().mask(truth.index % 5 == 0, "Fruit|bird"))
    written, record = labels_for(df, tmp_path, tiny(), hint_col="llm", multi_label="|", classes=list(TOPICS))
    assert (written.prediction == truth)[40:].mean() > 0.75 and record.hints == ["llm"]


def test_auto_is_taught_and_needs_no_hint_to_predict(short_run):
    assert Classifier(short_run(hinted()[0], hint_col="llm")).predict(["apple pear plum"]) == ["fruit"]


def test_every_row_gets_a_label_and_no_cell_is_lost(tiny, tmp_path):
    df = make_table(60, 12).assign(a="007", b="=1")
    df = pd.concat([df, df[:1].assign(label=None), df[20:21].assign(text=" ")]).set_axis(
        ["text", "label", "n", "n"], axis=1
    )
    sheet = suggest(df.iloc[:, :2], n=4).assign(label="water")
    train([df, sheet], "supervised", model=tiny(), max_steps=2, labels_out=tmp_path / "labels.jsonl")
    written = pd.read_json(tmp_path / "labels.jsonl", lines=True, dtype=False)
    assert written.text.tolist() == df.text.tolist() and set(written.n + written["n.1"]) == {"007=1"}
    assert written.prediction.isna().tolist() == [False] * 61 + [True] and written.prediction[60] == "fruit"
    assert set(written.prediction[written.text.isin(sheet.text)]) == {"water"}


def test_a_copy_of_a_text_shares_its_hint():
    df = pd.DataFrame({"text": ["a", "b", "A", "c"], "label": ["x", "y", None, None], "llm": [None, "x", "y", None]})
    assert read_corpus(df, hint_col="llm").corpus.hints["llm"].tolist() == [1, 0, 1, UNLABELED]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hint_col": "gpt"}, "no column 'gpt'.*--hint-col"),
        ({"hint_col": "llm", "label_col": "llm"}, "one flag only"),
        ({"hint_col": "llm", "method": "te"}, "Use auto or quick"),
        ({"labels_out": "t.csv"}, "is an input file"),
        ({"labels_out": "o.csv"}, "already has a column 'confidence'"),
    ],
)
def test_refusals_come_before_training(tiny, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    hinted()[0].assign(confidence=1).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=message):
        train("t.csv", model=tiny(), **options)


def test_the_page_asks_first_where_hint_and_vote_disagree(tiny):
    df = make_table(150, 150).drop_duplicates("text", ignore_index=True)
    classes, odd = list(TOPICS), [row for row in range(40, len(df), 9) if df.label[row] != "water"]
    hints = {"llm": df.label.mask(df.index.isin(odd), "Water")}
    guide = Guide(df[["text"]], Columns(), OneLabel(), {"model": tiny()}, hints)
    state = State(dict.fromkeys(classes, ""), {row: Entry((df.label[row],), None) for row in range(30)})
    while (advice := guide(state)).read < 1:
        pass
    assert len(advice.queue) > 4 and set(advice.queue) <= set(odd)


def test_hinted_rows_are_all_read_and_taught(tiny):
    df = make_table(9000, 30).assign(text=lambda df: df.text + " the of some" * 5, llm=list(TOPICS) * 3000)
    corpora = [read_corpus(df, hint_col=hint).corpus for hint in (None, "llm")]
    plain, hinted = (usual_plan(make_task(each, tiny()).encode(each), get_recipe("auto").fine_tune) for each in corpora)
    assert plain.pool < 8970 == hinted.pool and plain.taught_steps < hinted.taught_steps


def test_the_rows_that_are_set_aside_are_like_the_table_though_a_rule_hints_at_one_class_alone(tiny):
    df = make_table(600, 600).drop_duplicates("text", ignore_index=True)
    df = df.assign(rule=df.label.where(df.label == df.label[0]), label=df.label.where(df.index < 30))
    record = Classifier(train(df, "quick", model=tiny(), hint_col="rule", check=False)).record
    assert Profile.from_json(record.reference).probs.mean(0) == pytest.approx(np.full(3, 1 / 3), abs=0.12)


def ruled(n=300, labeled=0):
    """A table in which a rule for each class knows two of its words; and the true labels."""
    df = make_table(n, n).drop_duplicates("text", ignore_index=True)
    for name, words in TOPICS.items():
        df[name] = df.text.str.contains("|".join(words[:2])).map({True: name})
    return df.assign(label=df.label.where(df.index < labeled)), df.label


@pytest.mark.parametrize("labeled", [0, 9])
def test_rules_of_one_class_each_do_as_well_as_in_one_column(tiny, tmp_path, labeled):
    df, truth = ruled(labeled=labeled)
    df["merged"] = df[list(TOPICS)].bfill(axis=1).fruit
    apart, run = labels_for(df, tmp_path, tiny(), hint_col=",".join(TOPICS), check=True)
    merged, _ = labels_for(df, tmp_path, tiny(), hint_col="merged", overwrite=True)
    assert (apart.prediction == truth).mean() >= max(0.95, (merged.prediction == truth).mean() - 0.01)
    scores = [each for each in run.check.hints if each["hint"]] if labeled else []
    assert len(scores) == 3 * bool(labeled)
    assert all(each["score"] == 1 and each["rows"] == df[each["hint"]][:labeled].count() for each in scores)


def test_a_lone_rules_silence_speaks_for_the_other_class(tiny, tmp_path):
    df, truth = ruled()
    df["rule"] = df.text.str.contains("|".join(TOPICS["metal"][:3])).map({True: "metal"})
    found, _ = labels_for(df[truth != "water"], tmp_path, tiny(), hint_col="rule", classes=["fruit", "metal"])
    assert (found.prediction == truth[truth != "water"].to_numpy()).mean() > 0.95


def test_rules_leave_the_pool_a_fair_sample():
    assert not read_corpus(ruled(labeled=9)[0], hint_col=",".join(TOPICS)).corpus.is_hinted.any()


def test_with_several_labels_a_rule_speaks_of_its_own_class_alone(tiny, tmp_path):
    df = make_tagged(200, 200)
    truth = df.label.map(lambda cell: set(cell.split("|")) - {"none"})
    rules = {name: df.text.str.contains("|".join(words)).map({True: name}) for name, words in TOPICS.items()}
    table = df.assign(label=df.label.where(df.index < 20), **rules)
    found, _ = labels_for(table, tmp_path, tiny(), hint_col=",".join(TOPICS), multi_label="|")
    assert (found.prediction.map(lambda cell: set(cell.split("|")) - {"none"}) == truth).mean() > 0.95


def test_beside_hints_no_label_is_changed_however_odd(tiny, tmp_path):
    df, truth = ruled(600, 300)
    df["label"] = df.label.mask((df.index % 4 == 0) & df.label.notna(), truth.shift(-1))
    given = df.label.notna()
    doubted, _ = labels_for(df, tmp_path, tiny())
    trusted, run = labels_for(df.assign(llm=truth), tmp_path, tiny(), hint_col="llm", overwrite=True)
    assert (doubted.prediction != df.label)[given].mean() > 0.15
    assert (trusted.prediction == df.label)[given].all() and run.wrong_share == 0


def test_a_rule_that_never_fires_changes_nothing(tiny, tmp_path):
    df, columns = ruled()[0].assign(never=None), ",".join(TOPICS)
    found = [labels_for(df, tmp_path, tiny(), hint_col=each)[0] for each in (columns, f"{columns},never")]
    pd.testing.assert_frame_equal(*found)
