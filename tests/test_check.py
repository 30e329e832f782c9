"""The estimate of accuracy, the verdict on the unlabeled rows, and confidence."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import WORDS, make_table, make_valid, spy_on
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fastai_lp.all import Contrastive, get_recipe, load_classifier, predict
from fastai_lp.corpus.labels import UNLABELED
from fastai_lp.methods import check as checking
from fastai_lp.methods import panel, plain
from fastai_lp.stats.calibration import fit_temperature
from fastai_lp.stats.metrics import calibration_error, interval, verdict
from fastai_lp.vote.estimator import Vote


def with_a_lone_class(n=60):
    df = make_table(n, 15).drop_duplicates("text", ignore_index=True)
    df.loc[20, "label"] = "wood"
    return df


def noise(n, labeled, seed):
    """Labels that have nothing to do with the texts."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, 6)) for _ in range(n)]
    return pd.DataFrame({"text": texts, "label": ["abc"[i % 3] if i < labeled else None for i in range(n)]})


def test_without_a_panel_each_label_is_scored_by_a_model_that_did_not_see_it(short_run, monkeypatch, tmp_path):
    df, fits = with_a_lone_class(), spy_on(monkeypatch, plain, "fit")
    check = short_run(df, "te", out=tmp_path).model.provenance["check"]
    assert (check["rows"], check["unscored_classes"]) == (15, ["wood"])
    assert [recipe.unlabeled for _, recipe, *_ in fits[1:]] == [True] * 3 + [False] * 3
    unseen = [set(df.text) - set(rows.texts.text) for _, _, rows, *_ in fits[1:4]]
    assert sorted(text for fold in unseen for text in fold) == sorted(df.text[:15])
    assert "too few rows to be scored: &#x27;wood" in (tmp_path / "report.html").read_text()
    assert "check" not in short_run(check=False).model.provenance


def test_with_a_panel_the_vote_is_fitted_anew_without_each_label_and_the_model_trains_once(short_run, monkeypatch):
    votes, fits = spy_on(monkeypatch, Vote, "fit"), spy_on(monkeypatch, panel, "fit")
    refits = spy_on(monkeypatch, checking, "fit")
    check = short_run(with_a_lone_class(150), get_recipe("auto").replace(without=[Contrastive])).model.provenance[
        "check"
    ]
    assert (check["rows"], check["unscored_classes"], len(fits + refits)) == (15, ["wood"], 1)
    hidden = [np.flatnonzero(targets[:15] == UNLABELED) for _, _, targets, *_ in votes if len(targets) > 16]
    assert sorted(np.concatenate([rows for rows in hidden if len(rows) < 6])) == list(range(15))
    assert len({tuple(guesses.weights.values()) for *_, guesses in votes}) == len(votes)


@pytest.mark.parametrize("method", ["quick", "auto"])
def test_the_arm_without_unlabeled_rows_learns_nothing_from_them(short_run, monkeypatch, method):
    checks = spy_on(monkeypatch, checking, "held_out")
    for seed in (1, 2):
        short_run(pd.concat([noise(30, 30, seed=0), noise(150, 0, seed)]), method, max_steps=12)
    (with_one, without_one), (with_other, without_other) = (held.arms for *_, held in checks)
    assert np.allclose(without_one.logits, without_other.logits, atol=1e-3)
    assert not np.allclose(with_one.logits, with_other.logits, atol=1e-3)


@pytest.mark.parametrize("method", ["quick", "auto"])
def test_the_check_changes_no_prediction(short_run, method):
    with_it, without = (predict(short_run(None, method, check=check), make_valid()) for check in (True, False))
    assert with_it.prediction.equals(without.prediction)


def test_the_reports_confidence_is_the_saved_models(short_run):
    learn = short_run(noise(400, 60, seed=0), max_steps=24)
    said, _, answers = np.array(learn.model.provenance["check"]["reliability"]).T
    assert np.average(said, weights=answers) == pytest.approx(
        predict(learn, noise(400, 0, 9)).confidence.mean(), abs=0.02
    )


def test_labels_that_mean_nothing_get_a_score_and_a_confidence_near_chance(short_run):
    learners = [short_run(noise(200, 60, seed), "quick") for seed in range(8)]
    assert np.mean([learn.model.provenance["check"]["accuracy"] for learn in learners]) < 0.4
    assert np.mean([predict(learn, noise(200, 0, seed=9)).confidence for learn in learners]) < 0.48


@pytest.mark.parametrize(("rows", "refitted"), [(150, "vote and student"), (30, "model")])
def test_a_student_that_the_vote_does_not_describe_is_trained_again_in_the_folds(
    short_run, monkeypatch, rows, refitted
):
    fits, df = spy_on(monkeypatch, checking, "fit"), noise(rows, 30, seed=0)
    check = short_run(df, get_recipe("auto").replace(lr=3e-3), max_steps=24).model.provenance["check"]
    assert check["refitted"] == refitted and check["accuracy"] < 0.6
    unseen = [set(df.text[:30]) - set(known.texts.text[known.is_labeled]) for _, _, known, *_ in fits]
    assert sorted(text for fold in unseen for text in fold) == sorted(df.text[:30])


@pytest.mark.parametrize("accuracy", [0.55, 0.8, 0.95])
def test_the_interval_covers_the_true_accuracy_19_times_in_20(accuracy):
    bounds = np.array([interval(right / 60, 60) for right in range(61)])
    covered = (bounds[:, 0] <= accuracy) & (accuracy <= bounds[:, 1])
    assert 0.93 < stats.binom.pmf(range(61), 60, accuracy) @ covered < 0.98


def test_the_records_interval_is_that_of_its_accuracy(short_run):
    check = short_run(noise(120, 30, seed=0), "quick").model.provenance["check"]
    exact = stats.binomtest(round(15 * check["accuracy"]), 15).proportion_ci(method="wilson")  # a row counts for half
    assert check["interval"] == pytest.approx([exact.low, exact.high], abs=0.04) and check["effective_rows"] == 15


def test_a_wrong_label_is_pointed_out_beside_the_folder_alone(short_run, tmp_path):
    df = make_table(200, 90)
    df.loc[3, ["text", "label"]] = "zinc iron tin copper zinc", "fruit"
    learn = short_run(df, get_recipe("auto").replace(lr=3e-3), max_steps=60, out=tmp_path / "m")
    worst = learn.model.provenance["check"]["doubtful"][0]
    assert (worst["row"], worst["label"], worst["predicted"]) == (4, "fruit", "metal")
    assert [file.name for file in tmp_path.rglob("*.*") if df.text[3].encode() in file.read_bytes()] == ["m-review.csv"]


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
    assert verdict(places >= lost, places < rows - won)["answer"] == answer
