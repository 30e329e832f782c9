"""Several labels a row, and several text columns."""

import numpy as np
import pandas as pd
import pytest
from helpers import TOPICS, make_table, make_tagged
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from fastai_lp.all import (
    Baseline,
    Classifier,
    Contrastive,
    InputError,
    Recipe,
    compare,
    evaluate,
    export_onnx,
    get_recipe,
    load_classifier,
    predict,
    read_table,
    suggest,
)
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.targets import SeveralLabels
from fastai_lp.stats.metrics import metrics

CLASSES, TEST = list(TOPICS), make_tagged(90, 90, seed=1)


def lists_of(df):
    return [None if pd.isna(cell) else [] if cell == "none" else cell.split("|") for cell in df.label]


def targets_of(df, **options):
    return read_corpus(df, multi_label="|", **options).corpus.targets.tolist()


def test_every_way_to_write_the_labels_gives_the_same_targets(tmp_path):
    df = make_tagged(40, 30)
    lists, expected = lists_of(df), targets_of(df)
    assert {sum(row) for row in expected} == {0, 1, 2, 3, -300}
    one_hot = pd.DataFrame({name: [row and int(name in row) if row != [] else 0 for row in lists] for name in CLASSES})
    tables = {
        "spaced": df.assign(label=df.label.str.replace("|", " | ") + "|"),
        "lists": df.assign(label=lists),
        "one-hot": df[["text"]].join(one_hot),
    }
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        table.to_parquet(tmp_path / f"{name}.parquet")
        for given_as in (table, tmp_path / f"{name}.csv", tmp_path / f"{name}.parquet"):
            assert targets_of(given_as) == expected, given_as
    assert targets_of(tables["one-hot"].assign(urgent=1), label_col=CLASSES) == expected
    assert targets_of(df.assign(label=[row and str(np.array(row)) if row != [] else "[]" for row in lists])) == expected


@given(st.lists(st.none() | st.sets(st.sampled_from(CLASSES)), max_size=8), st.sampled_from(["|", ";", ", ", " "]))
def test_targets_survive_being_written_as_cells(rows, separator):
    kind = SeveralLabels(separator)
    targets = np.array([[-100] * 3 if row is None else [name in row for name in CLASSES] for row in rows]).reshape(
        -1, 3
    )
    cells = pd.Series(kind.cells(targets, CLASSES), dtype=object)
    assert kind.encode(kind.parse(cells), CLASSES).tolist() == targets.tolist()


def test_notes_name_the_flag_and_the_word_for_no_label():
    for options in ({}, {"unlabeled_value": "none"}):
        with pytest.raises(InputError, match="--multi-label"):
            read_corpus(make_tagged(), **options)
    with pytest.raises(InputError, match="--multi-label"):
        read_corpus(make_table(3, 3).assign(label=[["a", "b"], ["a"], ["b"]]))
    corpus, _, findings, _ = read_corpus(make_table(3, 3).assign(label=[["a", "b"], ["a"], []]), multi_label="|")
    assert corpus.is_labeled.tolist() == [True, True, False] and any("write none" in each for each in findings)


@given(st.integers(0, 99))
def test_the_f1_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    targets, logits = rng.integers(2, size=(30, 4)), rng.normal(size=(30, 4))
    found = metrics(targets, logits)
    for average in ("micro", "macro"):
        assert found[f"{average}_f1"] == pytest.approx(f1_score(targets, logits >= 0, average=average))


@pytest.mark.parametrize("method", ["auto", "quick", "supervised", "te", "pi"])
def test_each_method_learns_and_the_saved_model_decides_alike(short_run, tmp_path, method):
    recipe = get_recipe(method) if method == "quick" else get_recipe(method).replace(lr=3e-3, head_lr=1e-2)
    options = {"multi_label": "|", "max_steps": 120, "check": False, "valid_df": make_tagged(60, 60, seed=2)}
    learn = short_run(make_tagged(200, 80), recipe, out=tmp_path, **options)
    assert evaluate(tmp_path, TEST).micro_f1 > 0.85
    assert (learn.model.provenance["unlabeled_used"] > 0) == (method != "supervised")
    assert Classifier.load(tmp_path).threshold == learn.loss_func.thresh != 0.5
    assert predict(tmp_path, TEST).prediction.tolist() == ["|".join(row) for row in Classifier(learn).predict(TEST)]


@pytest.mark.parametrize("method", ["quick", "te"])
def test_the_check_and_the_report(short_run, tmp_path, method):
    check = Classifier(short_run(make_tagged(200, 60), method, multi_label="|", out=tmp_path)).record.check
    assert check.rows == make_tagged(60).text.nunique()
    assert check.micro_f1_interval[0] < check.micro_f1 <= check.micro_f1_interval[1]
    assert "micro-F1, which counts each missed or wrong label" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_suggest_onnx_and_fastais_own_prediction(short_run, tmp_path):
    df = make_tagged(200, 80)
    learn = short_run(df, "quick", multi_label="|", out=tmp_path, mixed_precision=False)
    pd.testing.assert_frame_equal(predict(export_onnx(tmp_path), TEST), predict(learn, TEST), atol=1e-3)
    assert load_classifier(tmp_path).predict("iron tin lake sea")[0] == "metal|water"
    picked = suggest(tmp_path, df, 5)
    labels = read_corpus([df, picked.assign(label="none")], multi_label="|").corpus.labels
    assert picked.index.min() >= 80 and len(labels) == df.text[:80].nunique() + 5


def test_compare_ranks_by_micro_f1(tiny, tmp_path):
    always = Baseline("always", lambda labeled, seed: lambda rows: np.ones((len(rows), len(labeled.label[0]))))
    options = {"multi_label": "|", "model": tiny(), "max_steps": 4, "seeds": 2, "out": tmp_path, "folds": 2}
    results = compare(make_tagged(120, 120), ["supervised", "quick", always], [50], **options)
    assert results.groupby("method").micro_f1.mean().idxmax() == "quick"
    assert "micro-F1, %" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"method": Recipe("mine", [Contrastive()])}, "one label for each"), ({"balanced": True}, "balanced")],
)
def test_what_needs_one_label_says_so(short_run, options, cause):
    with pytest.raises(InputError, match=cause):
        short_run(make_tagged(), multi_label="|", **options)


def test_several_text_columns_are_joined_in_order_and_remembered(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    df = make_table(120, 30).rename(columns={"text": "title"}).assign(body="the a of some and very")
    df.loc[1, "body"] = None
    assert read_corpus(df, ["title", "body"]).corpus.texts.text[:2].tolist() == [
        f"{df.title[0]}\n\n{df.body[0]}",
        df.title[1],
    ]
    assert any("--text-col 'title,body'" in finding for finding in read_corpus(df.assign(body=df.title)).findings)

    df.to_csv("t.csv", index=False)
    assert (
        main(["train", "t.csv", "--text-col", "title,body", "--out", "m", "--model", tiny(), "--method", "quick"]) == 0
    )
    assert main(["predict", "m", "t.csv", "--out", "found.csv"]) == 0
    found, classifier = read_table("found.csv"), Classifier.load("m")
    assert (found.prediction == found.label)[:30].mean() > 0.8
    row = {"title": "iron tin", "body": "the"}
    same = [
        classifier.predict_proba(each) for each in ([row], [("iron tin", "the")], "iron tin\n\nthe", pd.Series(row))
    ]
    assert all(np.array_equal(probs, same[0]) for probs in same)
    with pytest.raises(InputError, match="no column 'title'"):
        predict("m", df[["body"]])
