"""`auto` against its rivals. A run that results/suite.csv has is skipped."""

import argparse
import base64
import itertools
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import rivals
from common import LABELS, RESULTS, hardware, hidden, scored_rows, teacher_folder
from filelock import FileLock
from shapes import CachedScorer
from sklearn.metrics import f1_score

from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import encode_labels
from fastai_lp.corpus.table import Corpus
from fastai_lp.messages import notes_to
from fastai_lp.methods.panel import frozen_encoders
from fastai_lp.recipes import get_recipe
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.stats.metrics import calibration_error
from fastai_lp.training import train
from fastai_lp.views.encoder import Encoder

OURS = ["auto", "quick", "auto, labels only", "supervised"]
RIVALS = ["probe, e5", "probe, MiniLM", "TF-IDF", "nearest name", "SetFit, e5"]
METHODS = [*OURS, *RIVALS, "SetFit, MiniLM"]
TIMED_SHARE = 0.03  # of the pool, to learn what reading all of it takes
FILE = RESULTS / "suite.csv"


class Task(NamedTuple):
    dataset: str
    method: str
    seed: int


def ours(task: Task, df: pd.DataFrame, corpus: Corpus, test: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    recipe = get_recipe(task.method.removesuffix(", labels only"))
    recipe = recipe.replace(unlabeled=not task.method.endswith("labels only"))
    out = teacher_folder(task.dataset, task.seed) if task.method == "auto" else None
    learn = train(df, recipe, seed=task.seed, check=out is not None, out=out)
    run, model = Classifier(learn).record, learn.dls.task.model
    facts: dict[str, Any] = {"seconds": run.seconds, "steps": run.steps, "unlabeled_used": run.unlabeled_used}
    facts |= {"student": f"{Path(model).name}, {run.student_layers or 'all'}"}
    if run.check is not None and run.check.interval is not None:
        facts |= {"estimate": run.check.accuracy, "check_seconds": run.check.seconds}
        facts |= dict(zip(("estimate_low", "estimate_high"), run.check.interval, strict=True))
    return Classifier(CachedScorer(learn) if task.method == "quick" else learn).predict_proba(test), facts


def auto_seconds(task: Task, corpus: Corpus, encoders: list[Encoder]) -> float:
    """What `auto` took with its check, and what reading its pool takes, which the cache may have spared it."""
    runs = pd.read_csv(FILE).query("method == 'auto' and dataset == @task.dataset")
    sample = corpus.texts.sample(round(TIMED_SHARE * runs.unlabeled_used.mean()), random_state=0)
    for encoder in encoders:
        encoder.compute(sample[:1])  # loads the model
    started = time.perf_counter()
    for encoder in encoders:
        encoder.compute(sample)
    return (runs.seconds + runs.check_seconds).mean() + (time.perf_counter() - started) / TIMED_SHARE


def rival(task: Task, corpus: Corpus, test: pd.DataFrame) -> tuple[np.ndarray, dict[str, Any]]:
    encoders = frozen_encoders(corpus)
    model = encoders[-1 if task.method.endswith("MiniLM") else 0].task.model  # for Chinese, the multilingual one
    if task.method.startswith("SetFit"):
        seconds = auto_seconds(task, corpus, encoders)
        probs, steps = rivals.setfit(corpus, test, model, task.seed, seconds)
        return probs, {"seconds": round(seconds), "steps": steps}
    if task.method == "TF-IDF":
        return rivals.tfidf(corpus, test), {}
    return (rivals.probe if task.method.startswith("probe") else rivals.nearest_name)(corpus, test, model), {}


def run(data: Path, task: Task) -> dict[str, Any]:
    df, test = hidden(data, task.dataset, task.seed), scored_rows(data, task.dataset)
    corpus = read_corpus(df).corpus
    is_rival = task.method in RIVALS or task.method.startswith("SetFit")
    probs, facts = rival(task, corpus, test[["text"]]) if is_rival else ours(task, df, corpus, test[["text"]])

    known = test.label.isin(df.label).to_numpy()  # a class that drew no label is always missed
    targets = np.where(known, encode_labels(test.label.where(known), corpus.classes), -1)
    right = probs.argmax(1) == targets
    return {
        **task._asdict(),
        "labels": len(corpus.labels),
        "accuracy": right.mean(),
        "macro_f1": f1_score(targets, probs.argmax(1), average="macro"),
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
    parser.add_argument("--datasets", type=several, default=list(LABELS), help="separated by ;")
    parser.add_argument(
        "--methods", type=several, default=METHODS, help="separated by ; (SetFit needs the runs of auto)"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[3500, 3501, 3502])
    given = parser.parse_args()
    for seed, dataset, method in itertools.product(given.seeds, given.datasets, given.methods):
        task = Task(dataset, method, seed)
        if task in set(pd.read_csv(FILE)[list(Task._fields)].itertuples(index=False, name=None)):
            continue
        with notes_to(None):
            row = run(given.data, task)
        with FileLock(FILE.with_suffix(".lock")):  # several may run side by side
            pd.concat([pd.read_csv(FILE), pd.DataFrame([row])]).round(4).convert_dtypes().to_csv(FILE, index=False)
        print(*task, f"{row['accuracy']:.3f}", flush=True)


if __name__ == "__main__":
    main()
