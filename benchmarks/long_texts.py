"""Long texts: the default against reading their two ends. A run that results/long_texts.csv has is skipped."""

import argparse
import gzip
import itertools
import time
import tracemalloc
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from common import LABELS, RESULTS, Row, read, run_once

from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.messages import notes_to
from fastai_lp.methods.panel import frozen_encoders
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.training import train
from fastai_lp.views.passages import in_passages

INTENTS, PER_CLASS, BURIED_ROWS, SCORED_ROWS = 10, 15, 1500, 500
REAL_LABELS = {"hyperpartisan": 100} | {name: LABELS[name] for name in ("imdb", "nlbse_issues")}
READINGS = ("default", "ends", "choice alone")
TIMED_WORDS, TIMED_ROWS = (1000, 10_000, 100_000), 20


class Case(NamedTuple):
    dataset: str
    words: int = 0  # of wikitext, around each of its texts


CASES = {
    "requests": Case("banking77"),
    "requests in 500 words": Case("banking77", 500),
    "requests in 3,000 words": Case("banking77", 3000),
    **{name: Case(name) for name in REAL_LABELS},
}


def filler(data: Path, split: str) -> list[str]:
    with gzip.open(data / "wikitext" / f"{split}.txt.gz", "rt", encoding="utf-8") as file:
        return file.read().split()


def buried(texts: Sequence[str], others: list[str], words: int, rng: np.random.Generator) -> list[str]:
    """Each text between any two of a run of `words` others, so mostly in the middle of a sentence."""
    runs = (others[start : start + words] for start in rng.integers(len(others) - words, size=len(texts)))
    places = rng.integers(words + 1, size=len(texts))
    return [" ".join([*run[:at], text, *run[at:]]) for text, run, at in zip(texts, runs, places, strict=True)]


def tables(data: Path, case: Case, seed: int, dev: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A table with a few labels, and rows to score on: of the test file, or with `dev` held out from training."""
    rng = np.random.default_rng(seed)
    rows, test = (read(data, case.dataset, split)[["text", "label"]] for split in ("train", "test"))
    if case.dataset == "banking77":
        intents = rng.choice(sorted(set(rows.label)), INTENTS, replace=False)
        rows, test = rows[rows.label.isin(intents)], test[test.label.isin(intents)]
    if dev:
        rows, test = rows[: -len(rows) // 4], rows[-len(rows) // 4 :]
    rows, test = rows[: None if case.dataset in REAL_LABELS else BURIED_ROWS], test[:SCORED_ROWS]
    n_labels = REAL_LABELS.get(case.dataset, PER_CLASS * rows.label.nunique())
    rows = rows.assign(label=rows.label.where(draw_labeled(pd.factorize(rows.label, sort=True)[0], n_labels, seed)))
    if case.words:
        rows = rows.assign(text=buried(rows.text, filler(data, "train"), case.words, rng))
        test = test.assign(text=buried(test.text, filler(data, "train" if dev else "test"), case.words, rng))
    return rows, test


def cost_by_length(classifier: Classifier, data: Path, texts: Sequence[str]) -> Row:
    """CPU milliseconds for a text of each length, and the most megabytes that Python and NumPy hold for them."""
    found, others = {}, filler(data, "train")
    for words in TIMED_WORDS:
        long = buried(texts[:TIMED_ROWS], others, words, np.random.default_rng(0))
        started = time.process_time()
        classifier.predict(long)
        found[f"ms_{words}"] = 1000 * (time.process_time() - started) / len(long)
    tracemalloc.start()
    classifier.predict(long)
    found["peak_mb"] = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return found


@notes_to(None)
def choice(table: pd.DataFrame) -> Row:
    """Whether `train` would read by passages. If not, it trains the model that it does with `keep="ends"`."""
    corpus = read_corpus(table).corpus
    return {"passages": in_passages(corpus, frozen_encoders(corpus))[1] is not None}


def run(data: Path, name: str, reading: str, seed: int, given: argparse.Namespace) -> Row:
    table, test = tables(data, CASES[name], seed, dev=given.dev is not None)
    if reading == "choice alone":
        return choice(table)
    started = time.process_time()
    with notes_to(None):
        keep: Literal["ends"] | None = None if reading == "default" else "ends"
        learn = train(table, given.method, keep=keep, seed=seed, cache=not given.cold)
    seconds, classifier = time.process_time() - started, Classifier(learn)
    check, has_finder = classifier.record.check, classifier.scorer.finder is not None
    found = {"accuracy": (classifier.predict(test.text) == test.label).mean(), "estimate": check and check.accuracy}
    found |= {"passages": has_finder, "cpu_seconds": seconds, "cold": given.cold, "test_rows": len(test)}
    if has_finder and name == "requests in 3,000 words":
        found |= cost_by_length(classifier, data, tables(data, CASES["requests"], seed, dev=True)[1].text.tolist())
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds banking77/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--readings", nargs="+", choices=READINGS, default=READINGS[:2])
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seeds", type=int, nargs="+", default=[71, 72, 73])
    parser.add_argument("--cold", action="store_true", help="use no cache, so that the times can be compared")
    parser.add_argument("--dev", type=Path, help="score on rows held out from the train files, and write to this file")
    given = parser.parse_args()
    for seed, name, reading in itertools.product(given.seeds, given.cases, given.readings):
        key = {"case": name, "reading": reading, "method": given.method, "seed": seed}
        run_once(given.dev or RESULTS / "long_texts.csv", key, partial(run, given.data, name, reading, seed, given))


if __name__ == "__main__":
    main()
