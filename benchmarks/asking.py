"""How few rows does `ask --target` need, and does it keep its promise? Recorded labels answer for the LLM."""

import itertools
import json
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from BARGAIN import BARGAIN_A
from common import Row, read, run_experiments, timed

from fastai_lp.asking.learners import FromViews
from fastai_lp.asking.predictions import different_texts, panel_learner
from fastai_lp.asking.target import Inquiry
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.targets import keeping
from fastai_lp.messages import notes_to
from fastai_lp.methods.method import Job
from fastai_lp.stats.promise import RISK
from fastai_lp.vote.estimator import Vote

ROWS = {
    "trec6": 5452,
    "ag_news": 4000,
    "dbpedia14": 3000,
    "banking77": 10_000,
    "sms_spam": 4160,
    "tweet_sentiment": 1500,
    "crowd_news": 1500,
}
TARGETS, SEEDS = (0.9, 0.95), range(100, 110)


class Recorded:
    """BARGAIN's proxy and its oracle, for the rows that the first round has left."""

    def __init__(self, probs: np.ndarray, answers: np.ndarray) -> None:
        self.probs, self.answers = probs, answers

    def reset(self) -> None:
        pass

    def get_preds_and_scores(self, rows: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
        return self.probs[rows].argmax(1), self.probs[rows].max(1)

    def get_pred(self, _: Any, rows: np.ndarray) -> np.ndarray:
        return self.answers[rows]

    def is_answer_correct(self, rows: np.ndarray, _: Any, guessed: np.ndarray) -> np.ndarray:
        return self.answers[rows] == guessed


def by_bargain(
    probs: np.ndarray, answers: np.ndarray, copies: np.ndarray, first: np.ndarray, target: float, seed: int
) -> Row:
    """As for us, the `first` round's rows count as right, and a text is paid for once."""
    texts = np.repeat(np.arange(len(copies)), copies * ~first)
    recorded, of_rest = Recorded(probs[texts], answers[texts]), 1 - (1 - target) * copies.sum() / len(texts)
    cascade = BARGAIN_A(recorded, recorded, of_rest, RISK, verbose=False, seed=seed)
    labels, is_asked = cascade.process(list(range(len(texts))), return_oracle_usage=True)
    wrong = np.sum(np.array(labels) != answers[texts])
    return {"bargain_asked": first.sum() + len(set(texts[is_asked])), "bargain_agreement": 1 - wrong / copies.sum()}


def runs(data: Path, dataset: str) -> Iterator[Row]:
    df = read(data, dataset, "train")[: ROWS[dataset]]
    recorded = df["crowd" if dataset == "crowd_news" else "label"]
    corpus = read_corpus(df[["text"]], classes=sorted(set(recorded))).corpus
    texts, copies = different_texts(corpus)
    answers = corpus.kind.encode(recorded[texts.texts.index], corpus.classes)
    features, n_classes, votes = panel_learner(texts, Job(device="cpu")).features, len(corpus.classes), {}
    for seed, target in itertools.product(SEEDS, TARGETS):
        inquiry = Inquiry(answers.__getitem__, texts.targets.copy(), copies, target, seed=seed)
        for number, _ in enumerate(inquiry.rounds(FromViews(features, n_classes), np.arange(len(texts)))):
            if not number:
                first = ~inquiry.is_open
        in_rounds = inquiry.asked
        inquiry.prove()
        if seed not in votes:
            votes[seed] = Vote().fit(features, keeping(answers, first), n_classes).probs
        yield {
            "rows": copies.sum(),
            "target": target,
            "seed": seed,
            "asked": inquiry.asked,
            "in_rounds": in_rounds,
            "agreement": np.average(inquiry.labels == answers, weights=copies),
            **by_bargain(votes[seed], answers, copies, first, target, seed),
        }


class Mock(BaseHTTPRequestHandler):
    """Answers with the label of the question that follows a ticket's number."""

    labels: ClassVar[dict[str, str]] = {}

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        question = json.loads(request["messages"][-1]["content"]).partition(": ")[2]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": self.labels[question]}}]}).encode())

    def log_message(self, *_: Any) -> None:
        pass


def million(data: Path) -> Iterator[Row]:
    """The command, on a million different texts: TREC-6's questions, each after a number."""
    questions = read(data, "trec6", "train").drop_duplicates("text")
    df = questions.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    with tempfile.TemporaryDirectory() as folder, ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        Mock.labels.update(zip(questions.text, questions.label, strict=True))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (df.index.astype(str) + ": " + df.text).rename("text").to_csv(f"{folder}/in.csv", index=False)
        llm = "--llm", "mock", "--url", f"http://127.0.0.1:{server.server_port}/v1"
        task = "--classes", ",".join(sorted(set(df.label))), "--target", 0.8
        _, gigabytes = timed("ask", f"{folder}/in.csv", *llm, *task, "--out", f"{folder}/out.csv")
        found = pd.read_csv(f"{folder}/out.csv", usecols=["hint", "prediction"], dtype=str)
        server.shutdown()
    asked, agreement = found.hint.count(), (found.prediction == df.label).mean()
    yield {
        "rows": len(found),
        "target": 0.8,
        "seed": 0,
        "asked": asked,
        "agreement": agreement,
        "gigabytes": gigabytes,
    }


if __name__ == "__main__":
    with notes_to(None):
        run_experiments("asking", __doc__, {name: partial(runs, dataset=name) for name in ROWS} | {"million": million})
