"""Each figure is that of what the user gets, and names its measure."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, make_table, make_tagged, make_valid
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastai_lp.all import (
    Classifier,
    discover,
    distill,
    drift,
    evaluate,
    export_onnx,
    predict,
    read_table,
    sample_tickets,
    train,
)
from fastai_lp.cli import main
from fastai_lp.corpus.targets import OneLabel, SeveralLabels
from fastai_lp.runtime.decision import Decision
from fastai_lp.stats.metrics import f1_intervals, f1_scores

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_against_each_model_reads_its_own_column_and_is_told_apart(capsys):
    for name, column in (("v1", "body"), ("v2", "subject")):
        train(CASES / "two_columns.csv", "quick", model=MINILM, text_col=column, out=f"{name}/model")
    test = str(CASES / "two_columns_test.csv")
    assert main(["evaluate", "v2/model", test, "--against", "v1/model", "--out", "scores"]) == 1
    assert "clearly worse than v1/model: accuracy" in capsys.readouterr().out
    found = json.loads(Path("scores/evaluation.json").read_text())
    assert found["model"] == "v2/model" and found["against"]["other_score"] == evaluate("v1/model", test).accuracy
    assert len(read_table("scores/against.csv")) >= len(found["against"]["fixed"] + found["against"]["broken"])


def test_every_mistake_is_in_a_file(exports):
    test = make_valid(90).drop_duplicates("text", ignore_index=True).assign(label="fruit")
    scores = evaluate(exports / "static", test, out="scores")
    mistakes = read_table("scores/mistakes.csv")
    assert len(mistakes) == scores.rows - scores.right_rows == 10 + scores.more_doubtful > 20
    assert mistakes.prediction.tolist() == Classifier.load(exports / "static").predict(mistakes.text)
    assert f"And {scores.more_doubtful} more. mistakes.csv" in Path("scores/report.html").read_text()


def test_drifts_page_names_its_model_and_table(exports):
    make_table(seed=4).to_csv("march.csv")
    drift(exports / "static", "march.csv", out="drift")
    assert "Model: static. Table: march.csv." in Path("drift/report.html").read_text()


@pytest.mark.parametrize("n_rows", [100, 300])
@pytest.mark.parametrize("tail", [0, 1], ids=["even", "long-tailed"])
def test_the_macro_f1_interval_holds_with_many_classes(n_rows, tail):
    rng, shares = np.random.default_rng(0), np.arange(1.0, 78) ** -tail
    labels = rng.choice(77, 8000, p=shares / shares.sum())
    recall = rng.beta(8, 2, 77) * np.linspace(1, 1 - 0.4 * tail, 77)
    answers = np.where(rng.random(8000) < recall[labels], labels, rng.choice(labels, 8000))
    actual, answered = np.eye(77, dtype=np.float32)[[labels, answers]]
    [whole] = f1_scores(actual, answered, np.ones((1, 8000)))[1]
    draws = rng.integers(8000, size=(100, n_rows))
    found = [f1_intervals(actual[rows], answered[rows], np.ones(n_rows), np.arange(n_rows))[1] for rows in draws]
    low, high = np.array(found).T
    assert ((low <= whole) & (whole <= high)).mean() >= 0.92 and (high - low).mean() < (3.5 + tail * 1.5) / n_rows**0.5


def test_with_several_labels_the_figures_are_those_of_the_labels_given(short_run):
    model = Classifier(short_run(make_tagged(200, 60), "quick", multi_label="|", out="m"))
    report = Path("m/report.html").read_text()
    assert "micro-F1, which counts" in report and "of the rows have every label right with them" in report
    assert not re.search(r"scores? \d+%", report)
    model.decision = replace(model.decision, temperature=8 * model.decision.temperature, threshold=0.26)
    test = make_tagged(150, 150, seed=7).drop_duplicates("text")
    test = test[~test.text.isin(make_tagged(200, 60).text)]
    evaluate(model, test, out="scores")
    probs = model.predict_proba(test)
    is_given, is_true = probs >= 0.26, test.label.str.get_dummies()[model.classes].to_numpy()
    assert (probs[is_given] < 0.5).mean() > 0.05
    figures = f"{probs[is_given].mean():.0%} sure of a label that it gives, and {is_true[is_given].mean():.0%} of"
    assert figures in Path("scores/report.html").read_text()


def test_the_report_and_the_file_have_one_ranking(short_run):
    df = make_table(200, 120).drop_duplicates("text", ignore_index=True)
    df.loc[[0, 3, 6, 9], "label"] = "metal"
    check = Classifier(short_run(df, "quick", out="m")).record.check
    ranked = pd.read_csv("m/doubtful_labels.csv")[: len(check.doubtful)]
    shown = re.findall(r'"row">(\d+)<.*?says">(\w+) \((\d+)%', Path("m/report.html").read_text())
    assert len(shown) >= 3 and [(int(row), answer) for row, answer, _ in shown] == list(
        zip(ranked.row, ranked.otherwise, strict=True)
    )
    assert [int(sure) / 100 for *_, sure in shown] == pytest.approx(ranked.doubt.tolist(), abs=0.05)


@pytest.mark.slow
def test_a_static_model_declines_what_its_teacher_declines(tickets, monkeypatch):
    monkeypatch.setattr("fastai_lp.export.static._MOST_VOCABULARY", 1000)  # which the teacher reads
    pool = pd.concat([sample_tickets(), sample_tickets("test")])
    static = distill(tickets, pool, "static", rows=400)
    foreign = [
        "Simmer the lentils with cumin and garlic until tender",
        "The striker scored twice as United won the league",
        "Which river flows through Vienna and Budapest?",
        "Astronomers photographed a distant spiral galaxy",
        "😀😀😀",
    ]
    for model in (tickets, static):
        assert predict(model, foreign, reject_unknown=True).prediction.isna().mean() > 0.75
        assert predict(model, pool, reject_unknown=True).prediction.isna().mean() < 0.15


@pytest.mark.slow
def test_a_far_text_gets_no_high_confidence_in_any_form():
    learn = train(CASES / "gym.csv", "quick", model=MINILM, mixed_precision=False, out="m")
    texts, model = ["😀😀😀", "The showers are dirty"], Classifier.load("m")
    far, near = confidences = predict(model, texts).confidence.tolist()
    assert far < 0.6 and near > 0.8
    assert export_onnx("m") == Path("m/onnx")
    assert predict("m/onnx", texts).confidence.tolist() == pytest.approx(confidences, abs=1e-3)
    assert float(learn.predict(texts[0])[2].max()) == pytest.approx(far, abs=1e-3)
    model.decision = replace(model.decision, unsure_from=None)
    assert predict(model, texts).confidence[0] > far + 0.15


@given(
    arrays(np.float32, (4, 3), elements=st.integers(-40, 40).map(lambda n: n / 4), unique=True),
    arrays(np.float32, 4, elements=st.integers(-50, 3)),
    st.sampled_from([None, 0.26, 0.7]),
)
def test_fading_changes_no_answer(logits, familiarity, threshold):
    kind = OneLabel() if threshold is None else SeveralLabels()
    faded = Decision(threshold=threshold, unsure_from=-2).calibrated(logits, familiarity)
    assert np.array_equal(*(kind.decide(kind.probs(each), threshold) for each in (logits, faded)))
    assert np.array_equal(faded[familiarity >= -2], logits[familiarity >= -2])


def test_typical_texts_are_shown_in_a_language_with_no_spaces(capsys):
    discover(pd.DataFrame({"text": [f"第{i}份外卖送得太慢了" * 20 for i in range(4)]}), groups=1)
    assert len(re.findall("外卖送得太慢了.{80,}…", capsys.readouterr().out)) == 3
