"""`auto` against its rivals. A run that results/suite.csv has is skipped."""

import argparse
import base64
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import rivals
import torch
from common import LABELS, RESULTS, drawn, hardware, read, scored_rows
from filelock import FileLock
from scipy.special import softmax
from sklearn.metrics import f1_score

from fastai_lp.check.metrics import calibration_error
from fastai_lp.classifier import Classifier
from fastai_lp.data.corpus import Corpus
from fastai_lp.data.intake import read_corpus
from fastai_lp.data.labels import draw_labeled, encode_labels
from fastai_lp.messages import notes_to
from fastai_lp.recipes import get_recipe
from fastai_lp.run.job import Job, settle, tasks_of
from fastai_lp.suggestions import suggest
from fastai_lp.training import train
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder

INTRUDERS = {"trec6": "banking77", "ag_news": "dbpedia14"}  # the sets of the smaller experiments, and another for each
OURS = ["auto", "quick", "auto, labels only", "co-training", "supervised"]
RIVALS = ["probe, e5", "probe, MiniLM", "TF-IDF", "nearest name", "SetFit, e5"]
EXPERIMENTS: dict[str, tuple[dict[str, Any], list[str]]] = {  # data sets and methods
    "suite": (LABELS, [*OURS, *RIVALS, "SetFit, MiniLM"]),
    "skewed": (INTRUDERS, ["quick", "co-training", "supervised"]),
    "random": (INTRUDERS, ["quick", "co-training", "supervised"]),
    "mixed": (INTRUDERS, ["quick", "co-training"]),  # supervised is as in the suite
    "more": (INTRUDERS, ["suggested", "random"]),
}
MORE_LABELS = 60
TIMED_SHARE = 0.03  # of the pool, to learn what reading all of it takes
FILE = RESULTS / "suite.csv"


class Task(NamedTuple):
    experiment: str
    dataset: str
    method: str
    seed: int


def table(data: Path, task: Task) -> pd.DataFrame:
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
    if task.experiment == "mixed":
        others = read(data, INTRUDERS[task.dataset], "train")[["text"]]
        return pd.concat([hidden, others.sample((~shown).sum() // 2, random_state=task.seed)])
    if task.experiment == "more":
        picked = rng.permutation(np.flatnonzero(~shown))[:MORE_LABELS]
        if task.method == "suggested":
            first = train(hidden, "co-training", seed=task.seed, check=False)
            picked = suggest(first, hidden, MORE_LABELS).index.to_numpy()
        return df.assign(label=df.label.where(shown | df.index.isin(picked)))
    return hidden


def ours(task: Task, df: pd.DataFrame, corpus: Corpus, test: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    name = "co-training" if task.experiment == "more" else task.method.removesuffix(", labels only")
    recipe = get_recipe(name, "0.1" if name == "supervised" else None).replace(
        unlabeled=not task.method.endswith("labels only")
    )
    learn = train(df, recipe, seed=task.seed, check=task.method == "auto")
    classifier = Classifier(learn)
    run, model = classifier.record, learn.dls.task.model
    facts: dict[str, Any] = {"seconds": run.seconds, "steps": run.steps, "unlabeled_used": run.unlabeled_used}
    facts |= {"student": f"{Path(model).name}, {run.student_layers or 'all'}"}
    if run.check is not None and run.check.interval is not None:
        facts |= {"estimate": run.check.accuracy, "check_seconds": run.check.seconds}
        facts |= dict(zip(("estimate_low", "estimate_high"), run.check.interval, strict=True))
    if name != "quick":
        return classifier.predict_proba(test), facts
    [layer] = [layer for layer in rivals.frozen(corpus, model, test) if layer.depth == run.student_layers]
    scores = learn.model.head(torch.from_numpy(layer.whole)).detach()  # the probes have read these rows already
    return softmax(scores.numpy() / learn.model.temperature, axis=1), facts


def auto_seconds(task: Task, corpus: Corpus, encoders: list[Encoder]) -> float:
    """What `auto` took with its check, and what reading its pool takes, which the cache may have spared it."""
    runs = pd.read_csv(FILE).query("experiment == 'suite' and method == 'auto' and dataset == @task.dataset")
    sample = corpus.texts.sample(round(TIMED_SHARE * runs.unlabeled_used.mean()), random_state=0)
    for encoder in encoders:
        encoder.compute(sample[:1])  # loads the model
    started = time.perf_counter()
    for encoder in encoders:
        encoder.compute(sample)
    return (runs.seconds + runs.check_seconds).mean() + (time.perf_counter() - started) / TIMED_SHARE


def rival(task: Task, corpus: Corpus, test: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    job = settle(Job(get_recipe("auto")), corpus)
    model = str(job.teachers[-1 if task.method.endswith("MiniLM") else 0])  # for Chinese, the multilingual one
    if task.method.startswith("SetFit"):
        seconds = auto_seconds(task, corpus, [Encoder(each, FeatureCache()) for each in tasks_of(job, corpus)])
        probs, steps = rivals.setfit(corpus, test, model, task.seed, seconds)
        return probs, {"seconds": round(seconds), "steps": steps}
    if task.method == "TF-IDF":
        return rivals.tfidf(corpus, test), {}
    return (rivals.probe if task.method.startswith("probe") else rivals.nearest_name)(corpus, test, model), {}


def run(data: Path, task: Task) -> dict[str, Any]:
    df, test = table(data, task), scored_rows(data, task.dataset)
    corpus = read_corpus(df).corpus
    is_rival = task.method in RIVALS or task.method.startswith("SetFit")
    probs, facts = rival(task, corpus, test[["text"]]) if is_rival else ours(task, df, corpus, test[["text"]])

    known = test.label.isin(df.label).to_numpy()  # a class that drew no label is always missed
    targets = np.where(known, encode_labels(test.label.where(known), corpus.classes), -1)
    right = probs.argmax(1) == targets
    recalls = pd.Series(right[known]).groupby(targets[known]).mean()
    return {
        **task._asdict(),
        "labels": len(corpus.labels),
        "accuracy": right.mean(),
        "macro_f1": f1_score(targets, probs.argmax(1), average="macro"),
        "accuracy_at_label_mix": np.average(recalls, weights=np.bincount(corpus.labels)[recalls.index]),
        "confidence": probs.max(1).mean(),
        "calibration_error": calibration_error(targets, np.log(probs.clip(min=1e-12))),
        **facts,
        "hardware": hardware(),
        "threads": os.environ.get("OMP_NUM_THREADS", "all"),
        "test_rows": len(right),
        "right": base64.b64encode(np.packbits(right).tobytes()).decode(),  # a bit for each test row
    }


def main() -> None:
    def several(text: str) -> list[str]:
        return text.split(";")

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--datasets", type=several, default=list(LABELS), help="separated by ;")
    parser.add_argument("--methods", type=several, help="separated by ; (SetFit needs the runs of auto)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    tasks = [
        Task(name, dataset, method, seed)
        for name in given.names
        for seed in given.seeds
        for dataset in given.datasets
        for method in EXPERIMENTS[name][1]
        if dataset in EXPERIMENTS[name][0] and method in (given.methods or [method])
    ]
    for task in tasks:
        if task in set(pd.read_csv(FILE)[list(Task._fields)].itertuples(index=False, name=None)):
            continue
        with notes_to(None):
            row = run(given.data, task)
        with FileLock(FILE.with_suffix(".lock")):  # several may run side by side
            pd.concat([pd.read_csv(FILE), pd.DataFrame([row])]).round(4).convert_dtypes().to_csv(FILE, index=False)
        print(*task, f"{row['accuracy']:.3f}", flush=True)


if __name__ == "__main__":
    main()
