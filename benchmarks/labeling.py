"""From no labels to a model: class names alone, a simulated labeler, and how soon the page answers."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rivals
from common import E5, RUNS, Row, read, run_experiments, scored_rows
from playwright.sync_api import expect, sync_playwright
from shapes import CachedScorer
from sklearn.metrics import accuracy_score, f1_score

from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import UNLABELED, encode_labels
from fastai_lp.io.columns import AT_RANDOM, PICKED
from fastai_lp.labeling.book import Entry, State
from fastai_lp.labeling.guide import TYPICAL_FIRST, next_rows
from fastai_lp.labeling.session import is_random_turn
from fastai_lp.methods.job import Job, resolved
from fastai_lp.methods.panel import encoders_of, rows_to_read
from fastai_lp.methods.plan import usual_plan
from fastai_lp.recipes import get_recipe
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.training import train
from fastai_lp.views.panel import panel_of, read_panel
from fastai_lp.vote.estimator import Vote

NAMED = ("ag_news", "dbpedia14", "imdb", "banking77", "tweet_sentiment", "sms_spam")
SCORED_AT = {"ours": (25, 50, 75, 100), "random": (25, 50, 75, 100, 150)}  # labels
REFIT_EVERY = 4  # labels: a labeler who is faster than the vote


def scores(truth: Any, predicted: Any) -> Row:
    return {"accuracy": accuracy_score(truth, predicted), "macro_f1": f1_score(truth, predicted, average="macro")}


def names(data: Path, dataset: str) -> Iterator[Row]:
    """The classes' names are the labels as the files spell them."""
    df, test = read(data, dataset, "train"), scored_rows(data, dataset)
    corpus = read_corpus(df[["text"]], classes=sorted(set(df.label))).corpus
    truth = encode_labels(test.label, corpus.classes)
    yield {
        "dataset": dataset,
        "method": "nearest name",
        **scores(truth, rivals.nearest_name(corpus, test[["text"]], E5).argmax(1)),
    }
    predicted = Classifier(train(df[["text"]], "quick", classes=corpus.classes)).predict_proba(test).argmax(1)
    yield {"dataset": dataset, "method": "quick", **scores(truth, predicted)}


def simulated(data: Path, dataset: str) -> Iterator[Row]:
    """The page's own rules pick the rows. A score is that of `quick` on the labels so far."""
    corpus, test = read_corpus(read(data, dataset, "train")[["text", "label"]]).corpus, scored_rows(data, dataset)
    job, n_classes, blank = (
        resolved(Job(get_recipe("quick")), corpus),
        len(corpus.classes),
        np.full(len(corpus), UNLABELED),
    )
    encoders, unlabeled = encoders_of(job, corpus), replace(corpus, targets=blank)
    rows = rows_to_read(unlabeled, usual_plan(job.recipe, encoders[0].task.encode(unlabeled)), unlabeled.is_distinct)
    features = read_panel(panel_of(encoders, corpus), unlabeled, rows)
    assert features.embedding is not None

    for seed in range(3):
        for method, counts in SCORED_AT.items():
            order, targets, state, queue = np.random.default_rng(seed).permutation(len(rows)), blank[rows], State(), []
            while (n_labeled := len(state.entries)) < max(counts):
                free = order[targets[order] == UNLABELED]
                if method == "ours" and not n_labeled % REFIT_EVERY:
                    vote = Vote().fit(features, targets, n_classes) if n_labeled >= TYPICAL_FIRST else None
                    queue = next_rows(features.embedding, vote, targets, np.sort(free)).tolist()
                queue = [row for row in queue if row not in state.entries]
                row, mark = (queue[0], PICKED) if queue and not is_random_turn(state) else (free[0], AT_RANDOM)
                state.entries[row], targets[row] = Entry((), mark), corpus.targets[rows[row]]
                if n_labeled + 1 in counts:
                    table = corpus.items.assign(label=lambda df, known=rows[list(state.entries)]: df.label[known])
                    scorer = CachedScorer(train(table, "quick", classes=corpus.classes, check=False))
                    found = scores(test.label, Classifier(scorer).predict(test))
                    yield {"dataset": dataset, "method": method, "seed": seed, "labels": n_labeled + 1, **found}


TIMER = """window.waits = []; let pressed;
addEventListener("keydown", () => { pressed = performance.now(); }, true);
new MutationObserver(() => pressed && requestAnimationFrame(() => waits.push(performance.now() - pressed)))
  .observe(document.getElementById("card"), { attributeFilter: ["data-row"] });"""


def page(data: Path) -> Iterator[Row]:
    """20,000 rows and an empty cache. With a key every 0.4 s, the pool is read or the vote refitted throughout."""
    df = read(data, "ag_news", "train")[:20_000]
    classes, truth = sorted(set(df.label)), dict(zip(df.text, df.label, strict=True))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        df[["text"]].to_csv(Path(folder) / "news.csv", index=False)
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1040, "height": 480}
        )
        command = [
            sys.executable,
            "-m",
            "fastai_lp",
            "label",
            "news.csv",
            "--out",
            "labels.csv",
            "--classes",
            ",".join(classes),
        ]
        started, environment = time.perf_counter(), os.environ | {"FASTAI_LP_CACHE": folder}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout is not None
            tab.goto(re.findall(r"http\S+", server.stdout.readline())[0])
            expect(tab.locator("#text")).not_to_be_empty()
            first, is_reading = time.perf_counter() - started, list[bool]()
            tab.evaluate(TIMER)
            while is_reading.count(False) < 80:
                is_reading.append(bool(tab.locator("#reading").text_content()))
                tab.keyboard.press(str(classes.index(truth[tab.locator("#text").text_content()]) + 1))
                tab.wait_for_timeout(400)
            waits = np.array(tab.evaluate("waits"))
            while not tab.locator(".guess").count():
                tab.keyboard.press("s")
                tab.wait_for_timeout(400)
            tab.screenshot(path=RUNS / "labeling.png")
            server.terminate()
    for case, during in (
        ("while the pool is read", np.array(is_reading)),
        ("while the vote refits", ~np.array(is_reading)),
    ):
        median, slow = np.percentile(waits[during], [50, 95])
        yield {"case": case, "first_seconds": first, "presses": during.sum(), "median_ms": median, "p95_ms": slow}


if __name__ == "__main__":
    experiments: dict[str, Any] = {
        **{f"names-{dataset}": partial(names, dataset=dataset) for dataset in NAMED},
        **{f"simulated-{name}": partial(simulated, dataset=name) for name in ("trec6", "ag_news", "sms_spam")},
        "page": page,
    }
    run_experiments("labeling", __doc__, experiments)
