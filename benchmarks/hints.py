"""What do an LLM's answers add to a few trusted labels? A run that results/hints.csv has is skipped."""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import RESULTS, RUNS, Row, read, results_of, run_once
from shapes import CachedScorer
from wrong_labels import accuracy_of

from fastai_lp.all import ask, train
from fastai_lp.corpus.hints import class_finder
from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.messages import notes_to

LABELS_PER_CLASS = {"llm_banking": 1, "llm_politeness": 10, "llm_emotion": 10, "tweet_sentiment": 10}
ARMS = ("no hint", "hint", "random hint", "hints as labels")
ENTAILMENT, ASKED_ROWS, TWEETS = "facebook/bart-large-mnli", 1000, 2000
FOLDS, SCORED_ROWS = 3, 1000


def with_answers(data: Path, dataset: str) -> pd.DataFrame:
    """A train file whose column `llm` has the answers. For the tweets, those are asked once, and kept."""
    rows = read(data, dataset, "train")
    if dataset != "tweet_sentiment":
        return rows
    asked = ask(rows[["text", "label"]][:ASKED_ROWS], RUNS / "tweets_asked.csv", llm=ENTAILMENT, hint_col="llm")
    return pd.concat([asked, rows[ASKED_ROWS:TWEETS].assign(llm="")])


def trained(
    table: pd.DataFrame, arm: str, method: str, seed: int, test: pd.DataFrame, write: bool
) -> tuple[float, Any]:
    """The saved model's accuracy on `test`, and if asked, what --labels-out writes."""
    classes = sorted(table.label.dropna().unique())
    if arm == "random hint":
        table = table.assign(llm=np.random.default_rng(seed).choice(classes, len(table)))
    elif arm == "hints as labels":
        table = table.assign(label=table.label.fillna(table.llm.map(class_finder(classes))))
    with tempfile.TemporaryDirectory() as folder:
        hint, file = "llm" if arm in ("hint", "random hint") else None, f"{folder}/labels.csv" if write else None
        learn = train(table, method, seed=seed, check=False, hint_col=hint, labels_out=file)
        return accuracy_of(CachedScorer(learn) if method == "quick" else learn, test), file and pd.read_csv(file)


def run(data: Path, dataset: str, arm: str, method: str, seed: int) -> Row:
    rows = with_answers(data, dataset).reset_index(drop=True)
    classes, may_show = sorted(set(rows.label)), rows.index < ASKED_ROWS
    strata = np.where(may_show, pd.factorize(rows.label, sort=True)[0], -100)
    shown = draw_labeled(strata, LABELS_PER_CLASS[dataset] * len(classes), seed)
    table, fit = rows.assign(label=rows.label.where(shown)), partial(trained, arm=arm, method=method, seed=seed)
    has_table = arm in ("hint", "no hint")
    if dataset in ("llm_banking", "tweet_sentiment"):
        test = read(data, dataset.replace("llm_banking", "banking77"), "test")[:SCORED_ROWS]
        model, written = fit(table, test=test, write=has_table)
    else:  # with no test file, the saved model is scored by folds of the unlabeled rows
        folds = np.where(shown, -1, np.random.default_rng(seed).permutation(len(rows)) % FOLDS)
        model = float(np.mean([fit(table[folds != i], test=rows[folds == i], write=False)[0] for i in range(FOLDS)]))
        written = fit(table, test=rows[:1], write=True)[1] if has_table else None
    if written is None:
        return {"model": model}
    scored = ~shown & may_show
    return {
        "model": model,
        "table": (written.prediction == rows.label)[scored].mean(),
        "confidence": written.confidence[scored].mean(),
        "llm": (rows.llm.map(class_finder(classes)) == rows.label)[scored].mean(),
    }


def table_of(runs: pd.DataFrame) -> pd.DataFrame:
    """Means in %: of the table's labels, and of the saved model."""
    means = 100 * runs.groupby(["dataset", "method", "arm"], sort=False)[["llm", "table", "model"]].mean().unstack()
    of_table = {"the hints": means["llm", "hint"], "ours, no hint": means["table", "no hint"]}
    of_table["ours"] = means["table", "hint"]
    return pd.concat({"the table's labels": pd.DataFrame(of_table), "the saved model": means["model"]}, axis=1).round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("--datasets", nargs="+", choices=LABELS_PER_CLASS, default=list(LABELS_PER_CLASS))
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--methods", nargs="+", default=["quick"])
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(100, 106)))
    parser.add_argument("--out", type=Path, default=RESULTS / "hints.csv")
    given = parser.parse_args()
    with notes_to(None):
        for values in itertools.product(given.datasets, given.arms, given.methods, given.seeds):
            key = dict(zip(("dataset", "arm", "method", "seed"), values, strict=True))
            run_once(given.out, key, partial(run, given.data, **key))
    print(table_of(results_of(given.out)).to_string())


if __name__ == "__main__":
    main()
