"""The vote, on made-up views."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.data.labels import UNLABELED, draw_labeled
from fastai_lp.teaching.selftraining import share_shift
from fastai_lp.teaching.vote import fit_vote
from fastai_lp.teaching.weighing import regress
from fastai_lp.views.clusters import centred, cluster_view
from fastai_lp.views.panel import CLUSTERS, Views


def views_of(points, **more):
    view = centred(points.astype(np.float32))
    return Views({"points": view, CLUSTERS: cluster_view([view]), **more})


def accuracies(views, truth, n_labels):
    """With the pool and without it, over several draws of the labels."""
    found = []
    for seed in range(5):
        targets = np.where(shown := draw_labeled(truth, n_labels, seed), truth, UNLABELED)
        view, one_hot = views.features["points"], np.eye(truth.max() + 1)
        alone, _ = regress(view @ view[shown].T, 0 * one_hot[truth], np.flatnonzero(shown), one_hot[truth[shown]], 0.1)
        found.append(
            [(logits.argmax(1) == truth).mean() for logits in (fit_vote(views, targets, len(one_hot)).logits, alone)]
        )
    return np.mean(found, axis=0)


def test_the_pool_helps_where_classes_are_clusters():
    rng, truth = np.random.default_rng(0), np.arange(900) % 3
    with_pool, alone = accuracies(views_of(rng.normal(size=(900, 40)) + 3 * np.eye(40)[truth]), truth, 9)
    assert with_pool > alone + 0.08


def test_the_pool_does_no_harm_where_the_clusters_are_something_else():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(900, 20)) + 5 * np.eye(20)[1 + np.arange(900) % 5]
    with_pool, alone = accuracies(views_of(points), (points[:, 0] > 0).astype(int), 60)
    assert with_pool > alone - 0.01 > 0.7


def test_even_labels_do_not_even_out_an_uneven_pool():
    rng, truth = np.random.default_rng(0), (np.arange(1000) % 10 == 0).astype(int)
    views = views_of(rng.normal(size=(1000, 20)) + 2.5 * np.eye(20)[truth])
    vote = fit_vote(views, np.where(draw_labeled(truth, 40, seed=0), truth, UNLABELED), 2)
    assert vote.logits.argmax(1).mean() == pytest.approx(0.1, abs=0.04)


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
    _, left_out = regress(points @ points.T, prior, np.arange(12), labels, noise)
    scores, _ = regress(points @ points[others].T, prior, others, labels[others], noise)
    assert left_out[row] == pytest.approx(scores[row])


def test_class_names_count_only_if_the_labels_bear_them_out():
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    noise, names = {"noise": centred(rng.normal(size=(300, 30)))}, np.eye(3)[truth] + 0.3 * rng.normal(size=(300, 3))
    targets, names = np.where(np.arange(300) < 12, truth, UNLABELED), names - names.mean(1, keepdims=True)
    assert (fit_vote(Views(noise, {"true": names}), targets, 3).logits.argmax(1) == truth).mean() > 0.85
    misled, nameless = (fit_vote(Views(noise, each), targets, 3).probs for each in ({"false": -names}, {}))
    assert misled == pytest.approx(nameless, abs=0.02)
