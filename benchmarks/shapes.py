"""Are the report's figures true on tables of every shape? A run that results/shapes.csv has is skipped."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import LABELS, RESULTS, read, results_of, run_once

from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.corpus.table import text_table
from fastai_lp.data.tasks import make_task
from fastai_lp.messages import InputError, notes_to
from fastai_lp.models.reading import TorchScorer
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.runtime.decision import Reading
from fastai_lp.stats.metrics import reliability
from fastai_lp.training import train
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder

TABLE_ROWS = {
    "trec6": None,
    "ag_news": 3000,
    "banking10": None,
    "banking77": None,
    "sms_spam": None,
    "tweet_sentiment": 4000,
}
SHAPES = ("even", "random", "no pool", "all labeled", "rare class", "copies")
PRECISIONS = (0.8, 0.9, 0.95)
NO_POOL_LABELS, LEAST_PER_CLASS, ALL_LABELED_ROWS = 60, 3, 750
RARE, COPIED_TEXTS, EMPTY = 0.01, 30, 0.02
SCORED_ROWS, DEV_SHARE = 1000, 0.25


class Run(NamedTuple):
    dataset: str
    shape: str
    method: str
    seed: int


def split(data: Path, dataset: str, dev: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to draw a table from, and those to score on: of the test file, or with `dev` held out from training."""
    name = "banking77" if dataset == "banking10" else dataset
    rows, test = (read(data, name, part)[["text", "label"]] for part in ("train", "test"))
    if dataset == "banking10":
        classes = sorted(set(rows.label))[3::8]
        rows, test = rows[rows.label.isin(classes)], test[test.label.isin(classes)]
    rows = rows[: TABLE_ROWS[dataset]]
    held = min(SCORED_ROWS, int(DEV_SHARE * len(rows)))
    return (rows[:-held], rows[-held:]) if dev else (rows, test[:SCORED_ROWS])


def with_rare_class(rows: pd.DataFrame, label: Any, at_least: int = 0) -> pd.DataFrame:
    own = rows.label == label
    return rows[~own | (own.cumsum() <= at_least + RARE * (~own).sum())]


def shaped(
    rows: pd.DataFrame, test: pd.DataFrame, shape: str, n_labels: int, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table of that `shape`, and the test rows that are like it."""
    rng, classes = np.random.default_rng(seed), sorted(set(rows.label))
    rows = rows.sample(frac=1, random_state=seed)
    if shape == "all labeled":
        return rows[:ALL_LABELED_ROWS], test
    if shape == "rare class":
        rare = rng.choice(classes)
        rows, test = with_rare_class(rows, rare, n_labels // len(classes)), with_rare_class(test, rare)
    is_even = shape != "random"
    if shape == "no pool":  # at random, as the labels are then the whole table; unless classes would lack rows
        n_labels = max(NO_POOL_LABELS, LEAST_PER_CLASS * len(classes))
        is_even = n_labels > NO_POOL_LABELS
    shown = draw_labeled(pd.factorize(rows.label, sort=True)[0], n_labels, seed, per_class=is_even)
    table = rows.assign(label=rows.label.where(shown))
    if shape == "no pool":
        return table[shown], test
    if shape == "copies":  # of a few texts, labeled ones among them; the first is a twelfth of the table
        sources = pd.concat([table[~shown][: COPIED_TEXTS - 5], table[shown][:5]])
        copies = sources.sample(
            len(table) // 2, replace=True, weights=1 / np.arange(1, COPIED_TEXTS + 1), random_state=seed
        )
        table = pd.concat([table, copies, table.sample(frac=EMPTY, random_state=seed).assign(text="")])
    return table, test


class CachedScorer(TorchScorer):
    """A frozen student, whose vectors come from the cache."""

    def __init__(self, learn: Any) -> None:
        super().__init__(learn)
        task = learn.dls.task
        self.encoder = Encoder(make_task(learn.dls.train_ds.corpus, task.model, keep=task.keep), FeatureCache())

    def read(self, texts: list[str], pairs: list[str] | None = None) -> Reading:
        layers, depth = self.encoder.layers(text_table(texts, pairs)), self.provenance["student_layers"]
        [vectors] = [layer.whole for layer in layers if layer.depth == depth]
        weight, bias = (part.detach().numpy() for part in self._model.head.parameters())
        return Reading(vectors @ weight.T + bias, np.zeros(len(texts)), vectors)


def measure(learn: Any, test: pd.DataFrame) -> dict[str, Any]:
    """What the model's report and decision say, beside what happens on `test`."""
    classifier = Classifier(learn if learn.model.provenance["steps"] else CachedScorer(learn))
    reading, check, decision = classifier.read(test[["text"]]), classifier.record.check, classifier.decision
    probs = classifier.kind.probs(reading.logits)
    confidence, right = probs.max(1), np.array(classifier.classes)[probs.argmax(1)] == test.label.to_numpy()
    said, was_right, sizes = np.array(reliability(confidence, right, np.ones(len(test)))).T
    assert check is not None and check.interval is not None
    found = {"accuracy": right.mean(), "estimate": check.accuracy, "low": check.interval[0], "high": check.interval[1]}
    found |= {"confidence": confidence.mean(), "calibration_error": np.average(np.abs(said - was_right), weights=sizes)}
    found["declined"] = (
        None if decision.familiar_from is None else (reading.familiarity < decision.familiar_from).mean()
    )
    for precision in PRECISIONS:
        try:
            threshold, forecast = decision.promise(precision)
        except InputError:
            continue
        answered = confidence >= threshold
        found |= {f"forecast_{precision}": forecast, f"answered_{precision}": answered.mean()}
        found[f"precision_{precision}"] = right[answered].mean() if answered.any() else 1.0
    return found


def run(data: Path, each: Run, dev: bool) -> dict[str, Any]:
    rows, test = split(data, each.dataset, dev)
    table, test = shaped(rows, test, each.shape, LABELS.get(each.dataset, 50), each.seed)
    started = time.perf_counter()
    with notes_to(None):
        learn = train(table, each.method, seed=each.seed, check=True)
        facts = {
            "seconds": round(time.perf_counter() - started),
            "refitted": learn.model.provenance["check"]["refitted"],
        }
        return {**facts, **measure(learn, test), "test_rows": len(test)}


def summary(runs: pd.DataFrame) -> dict[str, Any]:
    """The figures of the benchmarks page, for some runs."""
    promises = pd.concat(
        pd.DataFrame(
            {"kept": runs[f"precision_{p}"] >= p, "gap": runs[f"forecast_{p}"] - runs[f"answered_{p}"]}
        ).dropna()
        for p in PRECISIONS
        if f"forecast_{p}" in runs
    )
    return {
        "runs": len(runs),
        "interval covers": f"{runs.accuracy.between(runs.low, runs.high).mean():.0%}",
        "estimate less score": f"{100 * (runs.estimate - runs.accuracy).mean():+.1f}",
        "calibration error": f"{runs.calibration_error.mean():.3f}",
        "declined": f"{runs.declined.mean():.1%}",
        "promises kept": f"{promises.kept.sum()} of {len(promises)}",
        "forecast within 10 points": f"{(promises.gap.abs() <= 0.1).sum()} of {len(promises)}",
    }


def table_of(runs: pd.DataFrame) -> pd.DataFrame:
    groups = [*runs.groupby("shape", sort=False), *runs.groupby("method", sort=False), ("all", runs)]
    return pd.DataFrame({"": name, **summary(group)} for name, group in groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("--datasets", nargs="+", choices=TABLE_ROWS, default=list(TABLE_ROWS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--methods", nargs="+", default=["quick"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[53])
    parser.add_argument("--dev", type=Path, help="score on rows held out from the train files, and write to this file")
    given = parser.parse_args()
    file = given.dev or RESULTS / "shapes.csv"

    for seed, dataset, shape, method in itertools.product(given.seeds, given.datasets, given.shapes, given.methods):
        each = Run(dataset, shape, method, seed)
        run_once(file, each._asdict(), partial(run, given.data, each, dev=given.dev is not None))
    print(table_of(results_of(file)).to_string(index=False))


if __name__ == "__main__":
    main()
