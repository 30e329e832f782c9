"""What do wrong labels cost, and who finds them? A run that results/wrong_labels.csv has is skipped."""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import MINILM, RESULTS, Row, results_of, run_once
from fastai.callback.core import Callback
from shapes import CachedScorer, split
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize

from fastai_lp.all import Classifier, LayerParti, TemporalEnsembling, get_recipe, train
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.tasks import make_task
from fastai_lp.messages import notes_to
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder

DATASETS = ("trec6", "ag_news", "banking77", "tweet_sentiment")
NOISES = ("none", "random 10", "next 10", "random 30", "next 30")  # where wrong labels go, and their percentage
LABELED_ROWS, SCORED_ROWS = 1000, 500
RECIPES = {
    **{name: get_recipe(name) for name in ("quick", "auto", "supervised", "te", "pi")},
    "auto, no term": get_recipe("auto").replace(TemporalEnsembling(weight=0)),
    "auto, no noise": get_recipe("auto").replace(LayerParti(noise=0, unfreeze_at=None)),
}


class Run(NamedTuple):
    dataset: str
    noise: str
    method: str
    seed: int


def with_wrong_labels(rows: pd.DataFrame, noise: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A table whose labels have that `noise`, and a mask of the wrong ones."""
    rows, rng = rows.sample(LABELED_ROWS, random_state=seed), np.random.default_rng(seed)
    (kind, _, percent), (truth, classes) = noise.partition(" "), pd.factorize(rows.label, sort=True)
    is_wrong = rng.permutation(len(rows)) < int(percent or 0) * len(rows) / 100
    shift = 1 if kind == "next" else rng.integers(1, len(classes), len(rows))
    return rows.assign(label=classes[np.where(is_wrong, (truth + shift) % len(classes), truth)]), is_wrong


def found_among_first(order: np.ndarray, is_wrong: np.ndarray) -> float | None:
    return float(is_wrong[order[: is_wrong.sum()]].mean()) if is_wrong.any() else None


def cleanlab(table: pd.DataFrame, test: pd.DataFrame, is_wrong: np.ndarray, seed: int) -> Row:
    """CleanLearning on MiniLM's vectors, with the penalty that cross-validation on the given labels prefers."""
    from cleanlab.classification import CleanLearning

    encoder = Encoder(make_task(read_corpus(table).corpus, MINILM, keep="ends"), FeatureCache())
    vectors, of_test = (normalize(encoder.layers(df[["text"]])[-1].whole) for df in (table, test))
    labels, classes = pd.factorize(table.label, sort=True)
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 3, 10, 30]}, cv=3).fit(vectors, labels)
    model = CleanLearning(search.best_estimator_, seed=seed, find_label_issues_kwargs={"n_jobs": 1})
    issues = model.fit(vectors, labels).get_label_issues()
    return {
        "accuracy": (classes[model.predict(of_test)] == test.label).mean(),
        "wrong_share": issues.is_label_issue.mean(),
        "found": found_among_first(issues.label_quality.to_numpy().argsort(), is_wrong),
    }


def accuracy_of(model: Any, test: pd.DataFrame) -> float:
    return float((np.array(Classifier(model).predict(test)) == test.label).mean())


def ours(method: str, table: pd.DataFrame, test: pd.DataFrame, is_wrong: np.ndarray, seed: int) -> Row:
    by_epoch: list[float] = []

    class ScoreEachEpoch(Callback):
        def after_epoch(self) -> None:
            by_epoch.append(accuracy_of(self.learn, test))

    recipe = RECIPES[method].replace(*[ScoreEachEpoch()] * (method == "supervised"))
    with tempfile.TemporaryDirectory() as folder:
        learn = train(table, recipe, seed=seed, check=False, out=folder if method == "quick" else None)
        found = {"accuracy": accuracy_of(CachedScorer(learn) if method == "quick" else learn, test)}
        if method != "quick":
            return found | {"best_epoch": max(by_epoch, default=None)}
        order = pd.read_csv(Path(folder) / "doubtful_labels.csv").row.to_numpy() - 1
    return found | {"wrong_share": learn.model.provenance["wrong_share"], "found": found_among_first(order, is_wrong)}


def run(data: Path, each: Run, dev: bool) -> Row:
    rows, test = split(data, each.dataset, dev)
    table, is_wrong = with_wrong_labels(rows, each.noise, each.seed)
    with notes_to(None):
        method = cleanlab if each.method == "cleanlab" else partial(ours, each.method)
        return method(table, test[:SCORED_ROWS], is_wrong, each.seed)


def table_of(runs: pd.DataFrame, figure: str = "accuracy") -> pd.DataFrame:
    """Means in %, for each data set and noise."""
    return (100 * runs.groupby(["dataset", "noise", "method"], sort=False)[figure].mean()).unstack().round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=NOISES)
    parser.add_argument("--methods", nargs="+", choices=[*RECIPES, "cleanlab"], default=["quick", "cleanlab"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[90, 91, 92])
    parser.add_argument("--dev", type=Path, help="score on rows held out from the train files, and write to this file")
    given = parser.parse_args()
    file = given.dev or RESULTS / "wrong_labels.csv"
    for seed, dataset, noise, method in itertools.product(given.seeds, given.datasets, given.noises, given.methods):
        each = Run(dataset, noise, method, seed)
        run_once(file, each._asdict(), partial(run, given.data, each, dev=given.dev is not None))
    print(table_of(results_of(file)).to_string())


if __name__ == "__main__":
    main()
