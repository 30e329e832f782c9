"""`auto` against its rivals, through `compare`. A run that results/suite.csv has is skipped."""

import argparse
import base64
import json
import multiprocessing
import os
import tempfile
import traceback
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import rivals
from common import MINILM, RESULTS, TEST_ROWS, hardware, read, record

from fastai_lp.callback.averaging import FGE, SWA
from fastai_lp.compare.core import compare
from fastai_lp.data.labels import draw_labeled
from fastai_lp.recipes import get_recipe
from fastai_lp.suggestions import suggest
from fastai_lp.training import train

LABELS = {"trec6": 60, "ag_news": 40, "dbpedia14": 70, "banking77": 385, "imdb": 100, "yelp_polarity": 100}
LONG = ("imdb", "yelp_polarity")
STRANGERS = {"trec6": "banking77", "ag_news": "dbpedia14"}  # the sets of the smaller experiments, and their intruders
EXPERIMENTS: dict[str, tuple[dict[str, Any], list[str]]] = {  # data sets and methods
    "suite": (LABELS, ["auto", "supervised", "probe", "SetFit", "auto, labels only"]),
    "skewed": (STRANGERS, ["auto", "supervised"]),
    "random": (STRANGERS, ["auto", "supervised"]),
    "strangers": (STRANGERS, ["auto"]),  # supervised is as in the suite
    "more": (STRANGERS, ["suggested", "random"]),
    "checked": (LABELS, ["auto"]),
    "others": (STRANGERS, ["te", "mean-teacher", "vat", "te + SWA", "te + FGE"]),
}
FILE = RESULTS / "suite.csv"


class Task(NamedTuple):
    experiment: str
    dataset: str
    method: str
    seed: int


def drawn(data: Path, dataset: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A train file, and a mask of the labels that `compare` shows."""
    df = read(data, dataset, "train")[["text", "label"]]
    return df, draw_labeled(pd.factorize(df.label, sort=True)[0], LABELS[dataset], seed)


def table(data: Path, task: Task, model: str) -> pd.DataFrame:
    """The rows that an experiment trains on, with the labels that it shows."""
    df, shown = drawn(data, task.dataset, task.seed)
    rng, classes = np.random.default_rng(task.seed), pd.factorize(df.label, sort=True)[0]
    if task.experiment == "random":
        shown = draw_labeled(classes, LABELS[task.dataset], task.seed, per_class=False)
    hidden = df.assign(label=df.label.where(shown))
    if task.experiment == "skewed":  # class sizes fall evenly, on a log scale, to a tenth of the largest
        sizes = np.bincount(classes[~shown])
        order = rng.permutation(len(sizes))
        order = order[np.argsort(sizes[order] < sizes.max() / 10, kind="stable")]  # a tiny class stays the smallest
        wanted = np.geomspace(1, 0.1, len(sizes))[order.argsort()]
        keep = wanted / sizes * (sizes / wanted).min()
        return hidden[shown | (rng.random(len(df)) < keep[classes])]
    if task.experiment == "strangers":
        others = read(data, STRANGERS[task.dataset], "train")[["text"]]
        return pd.concat([hidden, others.sample((~shown).sum() // 2, random_state=task.seed)])
    if task.experiment == "more":
        picked = rng.permutation(np.flatnonzero(~shown))[:60]
        if task.method == "suggested":
            picked = suggest(train(hidden, model=model, seed=task.seed, check=False), hidden, 60).index.to_numpy()
        return df.assign(label=df.label.where(shown | df.index.isin(picked)))
    return hidden


def method(task: Task, model: str) -> Any:
    if task.method == "SetFit":
        [steps] = pd.read_csv(RESULTS / "setfit.csv").query("experiment == @task.dataset").steps
        return rivals.setfit(model, int(steps))
    special = {
        "probe": rivals.probe(model),
        "auto, labels only": get_recipe("auto").replace(unlabeled=False),
        "te + SWA": get_recipe("te").replace(SWA()),
        "te + FGE": get_recipe("te").replace(FGE()),
    }
    return "auto" if task.experiment == "more" else special.get(task.method, task.method)


def run(data: Path, model: str, task: Task) -> dict[str, Any] | None:
    test = read(data, task.dataset, "test")[:TEST_ROWS]
    try:
        df = table(data, task, model)
        missed = int((~test.label.isin(df.label)).sum())  # compare leaves out the rows of a class with no label
        with tempfile.TemporaryDirectory() as out:
            options: dict[str, Any] = {"seeds": [task.seed], "check": task.experiment == "checked", "model": model}
            compare(df, [method(task, model)], test_df=test, out=out, **options)
            [saved] = (json.loads(file.read_text()) for file in Path(out, "runs").iterdir())
    except Exception:  # one failure shouldn't end hours of runs
        traceback.print_exc()
        return None
    right = np.append(np.equal(saved["targets"], saved["predicted"]), [False] * missed).astype(bool)
    kept = ("labels", "calibration_error", "seconds", "steps", "unlabeled_used", "estimate", "verdict")
    return {
        **task._asdict(),
        "accuracy": round(right.mean(), 4),
        **{name: saved["row"].get(name) for name in kept},
        "hardware": hardware(),
        "threads": os.environ.get("OMP_NUM_THREADS", "all"),
        "test_rows": len(right),
        "right": base64.b64encode(np.packbits(right).tobytes()).decode(),  # a bit for each test row
    }


def pace(data: Path, datasets: list[str], model: str) -> None:
    """Find how many steps SetFit makes, on all of this machine's cores, in the time that `auto` may take."""
    for dataset in datasets:
        df, shown = drawn(data, dataset, 0)
        labeled = df[shown].assign(label=pd.factorize(df.label[shown])[0]).reset_index(drop=True)
        seconds, allowed = (
            rivals.setfit_pace(model, labeled, 4 if dataset in LONG else 9),
            900 if dataset in LONG else 300,
        )
        record("setfit", dataset, pd.DataFrame([{"step_seconds": seconds, "steps": int(allowed / seconds)}]))


def main() -> None:
    def several(text: str) -> list[str]:
        return text.split(";")

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("names", nargs="+", choices=["pace", *EXPERIMENTS], help="SetFit needs pace first")
    parser.add_argument("--datasets", type=several, default=list(LABELS), help="separated by ;")
    parser.add_argument("--methods", type=several, help="separated by ;")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; set OMP_NUM_THREADS to match")
    parser.add_argument("--model", default=MINILM, help="a local copy of the model")
    given = parser.parse_args()
    if "pace" in given.names:
        pace(given.data, given.datasets, given.model)
    done = set(pd.read_csv(FILE)[list(Task._fields)].itertuples(index=False, name=None)) if FILE.exists() else set()
    tasks = [
        Task(name, dataset, chosen, seed)
        for name in given.names
        if name != "pace"
        for dataset in given.datasets
        for chosen in EXPERIMENTS[name][1]
        for seed in given.seeds
        if dataset in EXPERIMENTS[name][0] and chosen in (given.methods or [chosen])
    ]
    with multiprocessing.get_context("spawn").Pool(given.jobs) as pool:
        for row in pool.imap_unordered(partial(run, given.data, given.model), [t for t in tasks if t not in done]):
            if row is not None:
                pd.DataFrame([row]).round(4).to_csv(FILE, mode="a", header=not FILE.exists(), index=False)


if __name__ == "__main__":
    main()
