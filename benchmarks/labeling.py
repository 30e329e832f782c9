"""From no labels to a model: class names alone, a simulated labeler, and how soon the page answers."""

import itertools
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
from common import E5, Row, read, run_experiments, scored_rows
from playwright.sync_api import expect, sync_playwright
from shapes import CachedScorer
from sklearn.metrics import accuracy_score, f1_score

from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import UNLABELED, encode_labels
from fastai_lp.io.marks import AT_RANDOM, IN_BULK, PICKED
from fastai_lp.labeling.guide import TYPICAL_FIRST, bulk_order, next_rows
from fastai_lp.labeling.session import guessed_at_once, is_random_turn
from fastai_lp.labeling.state import Entry, State
from fastai_lp.methods.panel import frozen_encoders
from fastai_lp.methods.plan import usual_plan
from fastai_lp.methods.pool import rows_to_read
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.training import train
from fastai_lp.views.names import unclear_names
from fastai_lp.views.panel import panel_of, read_panel
from fastai_lp.vote.estimator import PseudoLabels, Vote
from fastai_lp.vote.features import Features

NAMED = ("ag_news", "dbpedia14", "imdb", "banking77", "tweet_sentiment", "sms_spam")
RANDOM_LABELS = {"trec6": 200, "ag_news": 200, "sms_spam": 200, "banking77": 600}  # whose score is the one to reach
SCORED_AT = (0.25, 0.5, 0.75, 1.0)  # shares of their cost
SEEDS = (80, 81, 82)
GLANCE, OVERLOOKED = 0.25, 0.1  # the cost of a text on a screenful; the share of the wrong ones that stay ticked
REFIT_GROWTH = 0.25  # of the cost, between two fits of the vote; the page fits far more often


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


class Labeler:
    """Labels the pool by the page's own rules, and keeps count of the cost."""

    def __init__(self, features: Features, truth: np.ndarray, n_classes: int, seed: int) -> None:
        self.features, self.truth, self.n_classes, self.rng = features, truth, n_classes, np.random.default_rng(seed)
        self.order, self.targets = self.rng.permutation(len(truth)), np.full(len(truth), UNLABELED)
        self.state, self.cost, self.turn = State(), 0.0, 0
        self.unticked: list[int] = []
        self.vote: PseudoLabels | None = None

    @property
    def free(self) -> np.ndarray:
        return self.order[self.targets[self.order] == UNLABELED]

    def refit(self) -> None:
        if len(self.state.entries) >= TYPICAL_FIRST:
            self.vote = Vote().fit(self.features, self.targets, self.n_classes)

    def _give(self, row: int, target: int, mark: str) -> None:
        self.state.entries[row], self.targets[row] = Entry((), mark), target

    def random(self) -> None:
        self.cost += 1
        self._give(row := self.free[0], self.truth[row], AT_RANDOM)

    def picks(self) -> None:
        assert self.features.embedding is not None
        if is_random_turn(self.state):
            return self.random()
        self.unticked = [row for row in self.unticked if row not in self.state.entries]
        queue = self.unticked or next_rows(self.features.embedding, self.vote, self.targets, np.sort(self.free))
        self.cost += 1
        return self._give(row := queue[0], self.truth[row], PICKED)

    def bulk(self) -> None:
        """A screenful of each class in turn. A wrong row costs 1 when it comes up alone, or when it is overlooked."""
        if self.vote is None or not self.state.entries.keys() >= set(self.unticked):
            return self.picks()
        rows, guess = bulk_order(self.vote, self.free), self.turn % self.n_classes
        self.turn += 1
        for row in rows[self.vote.probs[rows].argmax(1) == guess][: guessed_at_once(self.n_classes)]:
            self.cost += GLANCE
            if self.truth[row] != guess and self.rng.random() >= OVERLOOKED:
                self.unticked.append(row)
            else:
                self.cost += self.truth[row] != guess
                self._give(row, guess, IN_BULK)
        return None


def simulated(data: Path, dataset: str) -> Iterator[Row]:
    """A score is that of `quick` on the labels so far."""
    corpus, test = read_corpus(read(data, dataset, "train")[["text", "label"]]).corpus, scored_rows(data, dataset)
    unlabeled = corpus.hiding(np.arange(len(corpus)))
    encoders, whole = frozen_encoders(corpus), RANDOM_LABELS[dataset]
    rows = rows_to_read(unlabeled, usual_plan(encoders[0].task.encode(unlabeled)), unlabeled.is_distinct)
    features = read_panel(panel_of(encoders, corpus), unlabeled, rows)
    named = [] if unclear_names(corpus) else corpus.classes

    def score(labeler: Labeler) -> Row:
        targets = unlabeled.targets.copy()
        targets[rows] = labeler.targets
        learn = train(replace(corpus, targets=targets).items, "quick", classes=named or None, check=False)
        return scores(test.label, Classifier(CachedScorer(learn)).predict(test))

    for seed, method in itertools.product(SEEDS, ("random", "picks", "bulk")):
        labeler, refitted_at = Labeler(features, corpus.targets[rows], len(corpus.classes), seed), 0.0
        for share in SCORED_AT:
            while labeler.cost < share * whole:
                if method != "random" and labeler.cost >= refitted_at * (1 + REFIT_GROWTH):
                    labeler.refit()
                    refitted_at = labeler.cost
                getattr(labeler, method)()
            run = {"dataset": dataset, "method": method, "seed": seed, "share": share, "cost": labeler.cost}
            yield run | {"labels": len(labeler.state.entries), **score(labeler)}


TABLE_ROWS, EARLIER_LABELS, LATER_PRESSES = 200_000, 20_000, 120
TIMER = """window.waits = []; let pressed;
addEventListener("keydown", () => { pressed = performance.now(); }, true);
new MutationObserver(() => pressed && requestAnimationFrame(() => waits.push(performance.now() - pressed)))
  .observe(document.getElementById("card"), { attributeFilter: ["data-row"] });"""


def page(data: Path) -> Iterator[Row]:
    """From an empty cache. With a key every 0.4 s, texts are read or the vote refitted throughout."""
    df = read(data, "banking77", "train").sample(TABLE_ROWS, replace=True, random_state=0, ignore_index=True)
    df["text"] += " " + df.index.astype(str)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        df[["text"]].to_csv(Path(folder) / "table.csv", index=False)
        df[:EARLIER_LABELS].assign(suggested_by=AT_RANDOM).to_csv(Path(folder) / "labels.csv", index=False)
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [sys.executable, "-m", "fastai_lp", "label", "table.csv", "--out", "labels.csv"]
        started, environment = time.perf_counter(), os.environ | {"FASTAI_LP_CACHE": folder}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
            assert server.stdout is not None
            tab.goto(re.findall(r"http\S+", server.stdout.readline())[0])
            expect(tab.locator("#text")).not_to_be_empty()
            first, is_early = time.perf_counter() - started, list[bool]()
            tab.evaluate(TIMER)
            while is_early.count(False) < LATER_PRESSES:
                is_early.append(": 0%" in (tab.locator("#reading").text_content() or ""))
                row = tab.locator("#card").get_attribute("data-row")
                tab.keyboard.press("1")
                tab.wait_for_timeout(400)
                expect(tab.locator("#card")).not_to_have_attribute("data-row", row or "")
            tab.wait_for_timeout(400)
            waits = np.array(tab.evaluate("waits"))
            server.terminate()
    cases = {"before the first guesses": np.array(is_early), "while the vote refits": ~np.array(is_early)}
    for case, during in cases.items():
        median, slow = np.percentile(waits[during], [50, 95])
        yield {"case": case, "first_seconds": first, "presses": during.sum(), "median_ms": median, "p95_ms": slow}


if __name__ == "__main__":
    experiments: dict[str, Any] = {
        **{f"names-{dataset}": partial(names, dataset=dataset) for dataset in NAMED},
        **{f"simulated-{name}": partial(simulated, dataset=name) for name in RANDOM_LABELS},
        "page": page,
    }
    run_experiments("labeling", __doc__, experiments)
