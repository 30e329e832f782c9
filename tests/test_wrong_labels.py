"""Labels that may be wrong: the estimate, the ranked list, and the callbacks' defaults."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TOPICS, make_table, watch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import check_grad
from scipy.special import softmax

from fastai_lp.all import ConsistencyRamp, LayerParti, PiModel, RunRecord, TemporalEnsembling, get_recipe, train
from fastai_lp.stats.calibration import fit_temperature
from fastai_lp.stats.noise import Beliefs, _NoiseModel, after_checks, beliefs


def spoiled(n=600, share=0.3, seed=0):
    """A labeled table in which some labels have moved to the next class, and a mask of those."""
    df = make_table(n, n, seed).drop_duplicates("text", ignore_index=True)
    is_wrong = np.random.default_rng(seed).random(len(df)) < share
    following = dict(zip(TOPICS, [*list(TOPICS)[1:], next(iter(TOPICS))], strict=True))
    return df.assign(label=df.label.mask(is_wrong, df.label.map(following))), is_wrong


@settings(max_examples=12)
@given(st.integers(2, 8), st.sampled_from([0, 0.1, 0.3]), st.sampled_from(["next", "random", "one class"]))
def test_the_share_is_found_however_labels_go_wrong(n_classes, share, noise):
    rng = np.random.default_rng(0)
    truth = np.arange(1500) % n_classes
    is_wrong = (rng.random(1500) < share) & ((truth == 0) | (noise != "one class"))
    labels = (truth + is_wrong * (rng.integers(1, n_classes, 1500) if noise == "random" else 1)) % n_classes
    probs, found, _ = beliefs(
        3 * (3 * np.eye(n_classes)[truth] + rng.normal(size=(1500, n_classes))), np.eye(n_classes)[labels]
    )
    assert found == pytest.approx(is_wrong.mean(), abs=0.03 if found else 0.06)
    assert np.allclose(probs.sum(1), 1) and (probs.argmax(1) == truth).mean() > 0.94


@pytest.mark.parametrize("share", [0, 0.3])
def test_the_share_is_found_where_classes_overlap_and_the_scores_have_learnt_the_mistakes(share):
    rng = np.random.default_rng(0)
    mood = rng.normal(size=3000)
    true_probs = softmax(np.outer(mood, [-2.5, 0, 2.5]) + np.array([0, 1, 0]), axis=1)  # neutral lies between
    truth = (true_probs.cumsum(1) < rng.random((3000, 1))).sum(1)
    labels = (truth + (rng.random(3000) < share)) % 3
    scores = 5 * ((1 - share) * true_probs + share * np.roll(true_probs, 1, axis=1))  # as a regression's would be
    scores = scores / fit_temperature(labels, scores)
    probs, found, _ = beliefs(scores, np.eye(3)[labels])
    assert found == pytest.approx(share, abs=0.06)
    assert (probs.argmax(1) == truth).mean() > (0.74 if share else 0.95)


@pytest.mark.parametrize(("n_rows", "may_be_wrong"), [(12, True), (20, True), (60, True), (60, False)])
def test_the_noise_models_gradient_is_that_of_its_loss(n_rows, may_be_wrong):
    rng = np.random.default_rng(0)
    model = _NoiseModel(rng.normal(size=(n_rows, 4)), np.eye(4)[rng.integers(4, size=n_rows)])
    loss, gradient = (lambda point, i=i: model.loss_and_gradient(point, may_be_wrong)[i] for i in (0, 1))
    assert check_grad(loss, gradient, rng.normal(size=sum(model.sizes)) / 2) < 1e-3


def test_every_label_is_ranked_and_the_table_is_corrected(tiny, tmp_path):
    df, is_wrong = spoiled()
    df.assign(id=[f"T{i}" for i in df.index]).to_csv(tmp_path / "t.csv", index=False)
    learn = train(tmp_path / "t.csv", "quick", model=tiny(), out=tmp_path / "m", labels_out=tmp_path / "fixed.csv")
    assert RunRecord.from_json(learn.model.provenance).wrong_share == pytest.approx(is_wrong.mean(), abs=0.03)
    assert "understates the model" in (tmp_path / "m/report.html").read_text()

    ranked = pd.read_csv(tmp_path / "m/doubtful_labels.csv")
    assert list(ranked) == ["row", "id", "label", "otherwise", "doubt"] and ranked.doubt.is_monotonic_decreasing
    assert sorted(ranked.row - 2) == list(df.index) and is_wrong[ranked.row[: is_wrong.sum()] - 2].mean() > 0.97
    fixed = pd.read_csv(tmp_path / "fixed.csv")
    assert fixed.label.tolist() == df.label.tolist() and ((fixed.prediction != fixed.label) == is_wrong).mean() > 0.97


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_review_file_takes_checks_and_they_tell_the_share(tiny, tmp_path, capsys, share):
    (df, is_wrong), truth = spoiled(share=share), spoiled(share=0)[0].label
    df.loc[::7, "text"] = "=" + df.text[::7]
    df.rename(columns={"text": "message", "label": "category"}).to_csv(tmp_path / "t.csv", index=False)
    options = {"model": tiny(), "out": tmp_path / "m", "labels_out": tmp_path / "fixed.csv"}
    train(tmp_path / "t.csv", "quick", **options)
    assert ("the texts can't tell how many" in capsys.readouterr().out) == (not share)
    review = pd.read_csv(tmp_path / "m-review.csv", dtype={"label": object})
    assert review.label.isna().all() and review.given.tolist() == df.label[review.row - 2].tolist()
    checked = review.index[::2][:50]
    review.loc[checked, "label"] = truth[review.row[checked] - 2].to_numpy()
    review.loc[checked[0], "label"] = review.given[checked[0]]  # a check is final, even against the text
    review.to_csv(tmp_path / "m-review.csv", index=False)

    run = RunRecord.from_json(
        train([tmp_path / "t.csv", tmp_path / "m-review.csv"], "quick", **options).model.provenance
    )
    assert run.wrong_share_by == "checks" and run.wrong_share == pytest.approx(is_wrong.mean(), abs=0.05)
    assert run.labeled_rows == len(df) and "those that were checked" in capsys.readouterr().out
    fixed = pd.read_csv(tmp_path / "fixed.csv")
    assert (
        len(fixed) == len(df) and fixed.prediction[review.row[checked] - 2].tolist() == review.label[checked].tolist()
    )
    assert not set(pd.read_csv(tmp_path / "m.1-review.csv").row) & set(review.row[checked])


@given(st.integers(0, 50), st.integers(0, 100))
@settings(max_examples=25)
def test_checked_rows_are_certain_and_corrections_alone_teach_nothing(n_wrong, seed):
    rng = np.random.default_rng(seed)
    labels, rows = np.eye(3)[rng.integers(3, size=400)], np.arange(50)
    before = Beliefs(softmax(2 * labels + rng.normal(size=labels.shape), axis=1), 0.0)
    truth = (labels[rows].argmax(1) + (rows < n_wrong)) % 3
    after = after_checks(before, labels, rows, truth, may_correct=True)
    assert np.allclose(after.probs.sum(1), 1) and (after.probs[rows, truth] == 1).all()
    assert np.array_equal(after.probs[50:], before.probs[50:]) == (n_wrong == 50)


@pytest.mark.parametrize(("share", "term"), [(0.3, "TemporalEnsembling"), (0, "Distillation")])
def test_auto_takes_the_term_that_the_evidence_calls_for(short_run, share, term):
    callbacks = short_run(spoiled(share=share)[0], check=False).model.provenance["recipe"]["callbacks"]
    assert {cb.partition("(")[0] for cb in callbacks} & {"TemporalEnsembling", "Distillation"} == {term}
    assert any(cb.startswith("LayerParti") for cb in callbacks)


def test_autos_plan_keeps_the_callbacks_that_were_given(short_run):
    recipe = get_recipe("auto").replace(TemporalEnsembling(weight=0), LayerParti(1, noise=0))
    callbacks = str(short_run(spoiled()[0], recipe, check=False).model.provenance["recipe"]["callbacks"])
    assert "TemporalEnsembling(weight=0," in callbacks and "noise=0," in callbacks and "Distillation" not in callbacks


def weights_of_term(learn, method, *others):
    seen = watch("after_loss", lambda learn: learn.consistency_step.weight if learn.consistency_step else 0)
    with learn.no_logging(), learn.no_bar():
        learn.fit_one_cycle(2, 1e-2, cbs=[LayerParti(0), method, seen, *others])
    return np.array(seen.seen)


@pytest.mark.parametrize("method", [TemporalEnsembling, PiModel])
def test_on_a_labeled_table_the_term_is_early_and_follows_the_evidence(learner, method):
    noisy, clean = (learner(spoiled(300, share)[0], bs=32, epoch_steps=25) for share in (0.4, 0))
    with clean.no_logging(), clean.no_bar():
        clean.fit_one_cycle(1, 1e-2)  # the term is for pretrained models, which know the classes early
    noisy, clean = (weights_of_term(learn, method()) for learn in (noisy, clean))
    assert noisy[0] == 0 and noisy[20] == noisy[-1] == pytest.approx(50) and clean[-1] < 25


def test_given_settings_and_unlabeled_rows_keep_the_usual_term(learner):
    method = TemporalEnsembling()
    assert weights_of_term(learner(spoiled(90)[0]), TemporalEnsembling(3)).max() == 3
    assert weights_of_term(learner(), method).max() == pytest.approx(5)
    weights_of_term(learner(spoiled(90)[0]), method, ConsistencyRamp(0))
    assert (method.alpha, method.temperature) == (None, None)  # as before the fit


@pytest.mark.parametrize("name", ["te", "any other name"])
def test_te_doubts_a_nearly_labeled_table(short_run, name):
    df, seen = spoiled(200)[0], []
    df.loc[:3, "label"] = None

    class Watch(ConsistencyRamp.__base__):
        def after_batch(self):
            seen.append(self.temporal_ensembling.peak)

    short_run(df, get_recipe("te").replace(Watch(), name=name))
    assert seen[-1] == pytest.approx(50)


def test_the_term_waits_until_many_classes_are_learnt(learner):
    df = spoiled(300, 0)[0]
    few, many = (learner(each, bs=8, epoch_steps=10) for each in (df, df.assign(label=df.index % 50)))
    few, many = (np.flatnonzero(weights_of_term(learn, TemporalEnsembling()))[0] for learn in (few, many))
    assert few <= 4 and many >= 8


def test_passes_that_disagree_are_not_drawn_to_one_answer_for_every_text(learner):
    def gap_after_a_step(learn):
        leans = torch.tensor([[1.0, -1], [0, 0]], requires_grad=True)  # passes × texts: one pass is unsure of both
        probs = torch.stack([leans, -leans], dim=-1).softmax(-1)
        target, _ = learn.pi_model.targets(probs, torch.arange(2))
        learn.pi_model.row_terms(probs, target).sum().backward()
        moved = (leans - leans.grad).mean(0)
        return float(moved[0] - moved[1])

    learn, seen = learner(spoiled(90)[0], epoch_steps=1), watch("before_batch", gap_after_a_step)
    with learn.no_logging(), learn.no_bar():
        learn.fit(1, cbs=[PiModel(), seen])
    assert seen.seen[0] > 1  # the texts' mean leans were 1 apart
