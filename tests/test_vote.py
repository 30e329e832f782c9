"""The vote, on made-up views."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.data.labels import UNLABELED, draw_labeled
from fastai_lp.teaching.selftraining import share_shift
from fastai_lp.teaching.vote import fit_vote
from fastai_lp.teaching.weighing import regress
from fastai_lp.views.clusters import centred, cluster_view, joint_embedding
from fastai_lp.views.panel import CLUSTERS, Views


def views_of(points, **more):
    view = centred(points.astype(np.float32))
    embedding = joint_embedding([view])
    return Views({"points": view, CLUSTERS: cluster_view(embedding), **more}, embedding=embedding)


def with_and_without_pool(views, truth, n_labels, monkeypatch):
    """The vote's predictions, and those of its regression alone, over several draws of the labels."""
    draws = [np.where(draw_labeled(truth, n_labels, seed), truth, UNLABELED) for seed in range(5)]
    with_pool = [fit_vote(views, targets, truth.max() + 1).logits.argmax(1) for targets in draws]
    monkeypatch.setattr("fastai_lp.teaching.vote._has_pool", lambda *_: False)
    alone = Views({"points": views.features["points"]})
    return np.array(with_pool), np.array([fit_vote(alone, t, truth.max() + 1).logits.argmax(1) for t in draws])


def test_the_pool_helps_where_classes_are_clusters(monkeypatch):
    rng, truth = np.random.default_rng(0), np.arange(900) % 3
    views = views_of(rng.normal(size=(900, 40)) + 3 * np.eye(40)[truth])
    with_pool, alone = with_and_without_pool(views, truth, 9, monkeypatch)
    assert (with_pool == truth).mean() > (alone == truth).mean() + 0.08


def test_the_labels_tell_whether_the_clusters_are_the_classes():
    points = np.random.default_rng(0).normal(size=(900, 20)) + 5 * np.eye(20)[1 + np.arange(900) % 5]
    votes = []
    for truth in (np.arange(900) % 5 % 2, (points[:, 0] > 0).astype(int)):
        votes.append(fit_vote(views_of(points), np.where(draw_labeled(truth, 60, 0), truth, UNLABELED), 2))
        assert (votes[-1].logits.argmax(1) == truth).mean() > 0.78
    assert votes[0].weights[CLUSTERS] > 0.5 > 0.2 > votes[1].weights[CLUSTERS]


def test_many_clustered_classes_are_self_trained_over_neighbours(monkeypatch):
    rng, truth = np.random.default_rng(0), np.arange(1200) % 30
    views = views_of(rng.normal(size=(1200, 60)) + 4.5 * np.eye(60)[truth])
    monkeypatch.delattr("fastai_lp.teaching.vote.self_train")
    with_pool, alone = with_and_without_pool(views, truth, 90, monkeypatch)
    assert (with_pool == truth).mean() > (alone == truth).mean() + 0.08


def test_even_labels_do_not_even_out_an_uneven_pool(monkeypatch):
    rng, truth = np.random.default_rng(0), (np.arange(1000) % 10 == 0).astype(int)
    views = views_of(rng.normal(size=(1000, 20)) + 2.5 * np.eye(20)[truth])
    with_pool, alone = with_and_without_pool(views, truth, 40, monkeypatch)
    assert 0.1 < with_pool.mean() < alone.mean()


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
    rng, truth = np.random.default_rng(0), np.arange(39) % 3
    noise, names = {"noise": centred(rng.normal(size=(39, 30)))}, np.eye(3)[truth] + 0.2 * rng.normal(size=(39, 3))
    targets, names = np.where(np.arange(39) < 12, truth, UNLABELED), names - names.mean(1, keepdims=True)
    assert (fit_vote(Views(noise, {"true": names}), targets, 3).logits.argmax(1) == truth)[12:].mean() > 0.9
    misled, nameless = (fit_vote(Views(noise, each), targets, 3).probs for each in ({"false": -names}, {}))
    assert misled == pytest.approx(nameless, abs=0.02)
