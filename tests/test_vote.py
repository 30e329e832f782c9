"""The vote, on made-up views."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastai_lp.corpus.labels import UNLABELED, draw_labeled
from fastai_lp.views.panel import Teacher
from fastai_lp.vote.estimator import Vote
from fastai_lp.vote.features import CLUSTERS, Features, centred
from fastai_lp.vote.head import Head, head_c
from fastai_lp.vote.process import GaussianProcess
from fastai_lp.vote.selftraining import share_shift


def views_of(points):
    view = centred(points.astype(np.float32))
    return Features.joined([Features({"points": view}, embedding=view)]).with_clusters()


def with_and_without_pool(views, truth, n_labels):
    """The vote's predictions, and those of its regression alone, over several draws of the labels."""
    draws = [np.where(draw_labeled(truth, n_labels, seed), truth, UNLABELED) for seed in range(5)]

    def predictions(seen):
        return np.array([Vote().fit(seen, targets, truth.max() + 1).logits.argmax(1) for targets in draws])

    with_pool = predictions(views)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastai_lp.vote.estimator._POOL_PER_CLASS", np.inf)
        return with_pool, predictions(Features({"points": views.vectors["points"]}))


@settings(max_examples=15)
@given(st.integers(2, 12), st.floats(0, 1e-3), st.integers(0, 9))
def test_clean_labels_of_classes_that_lie_far_apart_are_fitted(n_classes, noise, seed):
    rng, truth = np.random.default_rng(seed), np.arange(200) % n_classes
    points = rng.normal(size=(n_classes, 16))[truth] + noise * rng.normal(size=(200, 16))
    assert (Vote().fit(views_of(points), truth, n_classes).logits.argmax(1) == truth).all()


def test_the_pool_helps_where_classes_are_clusters():
    rng, truth = np.random.default_rng(0), np.arange(900) % 3
    views = views_of(rng.normal(size=(900, 40)) + 3 * np.eye(40)[truth])
    with_pool, alone = with_and_without_pool(views, truth, 9)
    assert (with_pool == truth).mean() > (alone == truth).mean() + 0.08


def test_the_labels_tell_whether_the_clusters_are_the_classes():
    points = np.random.default_rng(0).normal(size=(900, 20)) + 5 * np.eye(20)[1 + np.arange(900) % 5]
    votes = []
    for truth in (np.arange(900) % 5 % 2, (points[:, 0] > 0).astype(int)):
        votes.append(Vote().fit(views_of(points), np.where(draw_labeled(truth, 60, 0), truth, UNLABELED), 2))
        assert (votes[-1].logits.argmax(1) == truth).mean() > 0.78
    assert votes[0].weights[CLUSTERS] > 0.5 > 0.2 > votes[1].weights[CLUSTERS]


def test_many_clustered_classes_are_self_trained_over_neighbours():
    rng, truth = np.random.default_rng(0), np.arange(1200) % 30
    views = views_of(rng.normal(size=(1200, 60)) + 4.5 * np.eye(60)[truth])
    with_pool, alone = with_and_without_pool(views, truth, 90)
    assert (with_pool == truth).mean() > (alone == truth).mean() + 0.08


def test_even_labels_do_not_even_out_an_uneven_pool():
    rng, truth = np.random.default_rng(0), (np.arange(1000) % 10 == 0).astype(int)
    views = views_of(rng.normal(size=(1000, 20)) + 2.5 * np.eye(20)[truth])
    with_pool, alone = with_and_without_pool(views, truth, 40)
    assert 0.1 < with_pool.mean() < alone.mean()


@pytest.mark.parametrize("seed", range(2))
def test_a_rare_class_does_not_take_a_common_group_for_one_of_its_labels(seed, monkeypatch):
    rng, group = np.random.default_rng(seed), np.repeat([0, 1, 2], [1600, 360, 40])
    centres = np.pad([[2, 0, 0], [0, 2, 0], [0, 2, 6]], [(0, 0), (0, 17)])
    views = Features({"points": centred(rng.normal(size=(2000, 20)) + centres[group])})
    targets = np.full(2000, UNLABELED)
    targets[:10], targets[-9:], targets[1600] = 0, 1, 1
    held = Vote().fit(views, targets, 2).logits.argmax(1)
    monkeypatch.setattr("fastai_lp.vote.selftraining._RARE", 0)
    free = Vote().fit(views, targets, 2).logits.argmax(1)
    assert (free == (group == 2)).mean() < 0.95 < 0.97 < (held == (group == 2)).mean() and held[-40:].mean() > 0.9


@given(st.floats(0.05, 0.95))
def test_the_shift_points_to_the_pools_commoner_class(share):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000) + np.where(np.arange(4000) < 4000 * share, 2, -2)
    shift = share_shift(np.c_[-2 * x, 2 * x], np.eye(2)[np.arange(200) % 2])  # the exact logits, for even classes
    assert shift[1] - shift[0] == pytest.approx(np.log(share / (1 - share)), abs=0.15)


@given(st.integers(0, 11), st.floats(0.01, 3))
def test_the_left_out_scores_are_those_of_a_fit_without_the_row(row, noise):
    rng = np.random.default_rng(0)
    points, prior, labels = rng.normal(size=(12, 5)), rng.normal(size=(12, 3)), np.eye(3)[np.arange(12) % 3]
    others = np.delete(np.arange(12), row)
    process = GaussianProcess(np.ones(1), noise, np.ones(1))
    _, left_out = process.predict([points], np.arange(12), labels, [prior])
    scores, _ = process.predict([points], others, labels[others], [prior])
    assert left_out[row] == pytest.approx(scores[row], abs=1e-5)


def test_class_names_count_only_if_the_labels_bear_them_out():
    rng, truth = np.random.default_rng(0), np.arange(39) % 3
    noise, names = {"noise": centred(rng.normal(size=(39, 30)))}, np.eye(3)[truth] + 0.2 * rng.normal(size=(39, 3))
    targets, names = np.where(np.arange(39) < 12, truth, UNLABELED), names - names.mean(1, keepdims=True)
    assert (Vote().fit(Features(noise, {"true": names}), targets, 3).logits.argmax(1) == truth)[12:].mean() > 0.9
    misled, nameless = (Vote().fit(Features(noise, each), targets, 3).probs for each in ({"false": -names}, {}))
    assert misled == pytest.approx(nameless, abs=0.02)


def test_a_frozen_head_does_not_hold_chance_against_the_small_ones_of_many_classes():
    rng, n_classes = np.random.default_rng(0), 60
    centres, truth = rng.normal(size=(n_classes, 32)), rng.integers(n_classes, size=5400)
    points = (centres[truth] + 1.4 * rng.normal(size=(5400, 32))).astype(np.float32)
    known, labels = points[:400], truth[:400]
    guesses = Vote().fit(views_of(known), labels, n_classes)
    evened = Teacher(Vote(), guesses, np.arange(400), labels, known).frozen_head()
    plain = Head.fit(known, guesses.posterior, C=head_c(400, 400, n_classes, guesses.skill))
    evened, plain = ((head.logits(points[400:]).argmax(1) == truth[400:]).mean() for head in (evened, plain))
    assert evened > plain + 0.02
