"""The estimate of accuracy, the verdict on the unlabeled rows, and confidence."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import WORDS, make_table, make_valid, spy_on
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fastai_lp import flow
from fastai_lp.all import get_recipe, load_classifier, predict
from fastai_lp.check import evidence, folds
from fastai_lp.check.metrics import calibration_error
from fastai_lp.data.labels import UNLABELED
from fastai_lp.teaching.confidence import fit_temperature


def with_a_lone_class():
    df = make_table(60, 15).drop_duplicates("text", ignore_index=True)
    df.loc[20, "label"] = "wood"
    return df


def noise(n, labeled, seed):
    """Labels that have nothing to do with the texts."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, 6)) for _ in range(n)]
    return pd.DataFrame({"text": texts, "label": ["abc"[i % 3] if i < labeled else None for i in range(n)]})


def test_without_a_panel_each_label_is_scored_by_a_model_that_did_not_see_it(short_run, monkeypatch, tmp_path):
    df, fits = with_a_lone_class(), spy_on(monkeypatch, folds, "fit")
    check = short_run(df, "co-training", out=tmp_path).model.provenance["check"]
    assert (check["rows"], check["unscored_classes"]) == (15, ["wood"])
    assert [setup.job.recipe.unlabeled for setup, *_ in fits] == [True, False] * 3
    unseen = [set(df.text) - set(corpus.texts.text) for _, corpus, *_ in fits[::2]]
    assert sorted(text for fold in unseen for text in fold) == sorted(df.text[:15])
    assert "too few rows to be scored: &#x27;wood" in (tmp_path / "report.html").read_text()
    assert "check" not in short_run(check=False).model.provenance


def test_with_a_panel_the_vote_is_fitted_anew_without_each_label_and_the_model_trains_once(short_run, monkeypatch):
    votes, fits = spy_on(monkeypatch, folds, "fit_vote"), spy_on(monkeypatch, flow, "fit")
    check = short_run(with_a_lone_class()).model.provenance["check"]
    assert (check["rows"], check["unscored_classes"], len(fits)) == (15, ["wood"], 1)
    hidden = [np.flatnonzero(targets[:15] == UNLABELED) for _, targets, *_ in votes if len(targets) > 16]
    assert sorted(np.concatenate(hidden)) == list(range(15))
    assert len({tuple(vote.weights.values()) for *_, vote in votes}) == len(votes)


@pytest.mark.parametrize("method", ["quick", "auto"])
def test_the_check_changes_no_prediction(short_run, method):
    with_it, without = (predict(short_run(None, method, check=check), make_valid()) for check in (True, False))
    pd.testing.assert_frame_equal(with_it, without)


def test_labels_that_mean_nothing_get_a_score_and_a_confidence_near_chance(short_run):
    learners = [short_run(noise(200, 60, seed), "quick") for seed in range(8)]
    assert np.mean([learn.model.provenance["check"]["accuracy"] for learn in learners]) < 0.4
    assert np.mean([predict(learn, noise(200, 0, seed=9)).confidence for learn in learners]) < 0.48


def test_a_student_that_departs_from_the_vote_is_trained_again_in_the_folds(short_run, monkeypatch):
    fits = spy_on(monkeypatch, folds, "fit")
    check = short_run(noise(150, 30, seed=0), get_recipe("auto").replace(lr=3e-3), max_steps=24).model.provenance[
        "check"
    ]
    assert check["refitted"] == "vote and student" and check["accuracy"] < 0.6
    unseen = [set(range(30)) - set(corpus.texts.index) for _, corpus, *_ in fits]
    assert sorted(row for fold in unseen for row in fold) == list(range(30))


@pytest.mark.parametrize("accuracy", [0.55, 0.8, 0.95])
def test_the_interval_covers_the_true_accuracy_19_times_in_20(accuracy):
    bounds = np.array([evidence.interval(np.arange(60) < right) for right in range(61)])
    covered = (bounds[:, 0] <= accuracy) & (accuracy <= bounds[:, 1])
    assert 0.93 < stats.binom.pmf(range(61), 60, accuracy) @ covered < 0.98


def test_the_records_interval_is_that_of_its_accuracy(short_run):
    check = short_run(noise(120, 30, seed=0), "quick").model.provenance["check"]
    exact = stats.binomtest(round(30 * check["accuracy"]), 30).proportion_ci(method="wilson")
    assert check["interval"] == pytest.approx([exact.low, exact.high])


def test_a_wrong_label_is_pointed_out_on_the_page_alone(short_run, tmp_path):
    df = make_table(200, 90)
    df.loc[3, ["text", "label"]] = "zinc iron tin copper zinc", "fruit"
    learn = short_run(df, get_recipe("auto").replace(lr=3e-3), max_steps=60, out=tmp_path)
    worst = learn.model.provenance["check"]["doubtful"][0]
    assert (worst["row"], worst["label"], worst["predicted"]) == (4, "fruit", "metal")
    assert [file.name for file in tmp_path.iterdir() if df.text[3].encode() in file.read_bytes()] == ["report.html"]


def test_calibration_changes_confidence_alone_is_saved_and_ends_with_the_next_fit(short_run, tmp_path):
    raw, calibrated = short_run(None, "supervised"), short_run(None, "supervised", valid_df=make_valid(), out=tmp_path)
    before, after = predict(raw, make_valid()), predict(load_classifier(tmp_path), make_valid())
    assert before.prediction.equals(after.prediction) and not np.allclose(before.confidence, after.confidence)
    with calibrated.no_logging():
        calibrated.fit(1)
    assert calibrated.model.temperature == 1


@given(st.floats(0.4, 3))
def test_the_temperature_undoes_a_known_overconfidence(factor):
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 4)
    targets = torch.distributions.Categorical(logits=logits).sample().numpy()
    found = fit_temperature(targets, logits.numpy() * factor)
    assert found == pytest.approx(factor, rel=0.08)
    assert (
        calibration_error(targets, logits.numpy() * factor / found)
        < 0.03
        < calibration_error(targets, 3 * logits.numpy())
    )


@pytest.mark.parametrize(
    ("rows", "won", "lost", "answer"),
    [(60, 5, 0, "helped"), (60, 4, 0, "unclear"), (60, 1, 9, "hurt"), (20, 0, 0, "unclear"), (3000, 30, 30, "no gain")],
)
def test_the_verdict(rows, won, lost, answer):
    places = np.arange(rows)
    assert evidence.verdict(places >= lost, places < rows - won)["answer"] == answer
