"""Putting a model to work: several labels a row, unknown texts, explanations and exports."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rivals
from common import E5, MINILM, RUNS, Row, hidden, read, run_experiments, scored_rows
from sklearn.metrics import f1_score, roc_auc_score

from fastai_lp.all import Classifier, export_transformers, predict, train
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.runtime.explanation import without, words_in

SEVERAL = {"nlupp_banking": (200, 3), "goemotions": (500, 1)}  # labeled rows, and seeds


def saved(data: Path, dataset: str, method: str, seed: int) -> Path:
    """The folder of a run on the suite's labels, which is made once."""
    folder = RUNS / "models" / f"{dataset}-{method}-{seed}"
    if not (folder / "classifier.json").exists():
        train(hidden(data, dataset, seed), method, seed=seed, out=folder)
    return folder


def _scored(test: pd.DataFrame, classes: list[Any], method: str, given: np.ndarray, **facts: Any) -> Row:
    """A class that drew no label is always missed."""
    truth, found = test.label.str.get_dummies().align(pd.DataFrame(given, columns=classes, dtype=int), fill_value=0)
    return {"method": method, "micro_f1": f1_score(truth, found, average="micro"), **facts}


def several(data: Path, dataset: str) -> Iterator[Row]:
    """SetFit gets the time that `auto` took on the first seed, and runs on that seed alone."""
    (count, seeds), df, test = SEVERAL[dataset], read(data, dataset, "train"), read(data, dataset, "test")[:1000]
    for seed in range(seeds):
        table = df.assign(label=df.label.where(np.random.default_rng(seed).permutation(len(df)) < count))
        corpus = read_corpus(table, multi_label="|").corpus
        texts, row = test[["text"]], partial(_scored, test, corpus.classes, dataset=dataset, labels=count, seed=seed)
        seconds = {}
        for method in ("auto", "quick"):
            started = time.perf_counter()
            is_timed = method == "auto" and not seed  # so it has its check, and reads every text
            classifier = Classifier(
                train(table, method, multi_label="|", seed=seed, check=is_timed, cache=not is_timed)
            )
            seconds[method] = round(time.perf_counter() - started)
            yield row(method, classifier.predict_proba(texts) >= classifier.threshold, seconds=seconds[method])
        yield row("TF-IDF", rivals.tfidf(corpus, texts) >= 0.5)
        for name, model in (("e5", E5), ("MiniLM", MINILM)):
            yield row(f"probe, {name}", rivals.probe(corpus, texts, model) >= 0.5)
        if not seed:
            probs, steps = rivals.setfit(corpus, texts, MINILM, seed, seconds["auto"])
            yield row("SetFit", np.asarray(probs) >= 0.5, seconds=seconds["auto"], steps=steps)


def unknown(data: Path) -> Iterator[Row]:
    """Banking77 with 5 labels a class. The rows of unseen classes may be in the pool or not."""
    df, test = hidden(data, "banking77", 0), read(data, "banking77", "test")
    others = pd.concat([read(data, name, "test")[:500] for name in ("ag_news", "trec6")])
    truth = read(data, "banking77", "train").label
    seen = np.random.default_rng(0).permutation(sorted(set(truth)))[:38]
    half, is_seen = df.assign(label=df.label.where(truth.isin(seen))), test.label.isin(seen)
    cases = {
        "AG News and TREC-6": (None, test, others),
        "39 unseen classes, not in the pool": (half[truth.isin(seen)], test[is_seen], test[~is_seen]),
        "39 unseen classes, in the pool": (half, test[is_seen], test[~is_seen]),
    }
    for case, (table, real, foreign) in cases.items():
        model = saved(data, "banking77", "auto", 0) if table is None else train(table, check=False)
        found = predict(model, pd.concat([real, foreign])[["text"]], reject_unknown=True)
        is_real, answered = np.arange(len(found)) < len(real), found.prediction.notna()
        shares = {"kept": answered[is_real].mean(), "declined": 1 - answered[~is_real].mean()}
        yield {"case": case, **shares, "auroc": roc_auc_score(is_real, found.familiarity)}


def explanations(data: Path) -> Iterator[Row]:
    """The mean fall in the predicted class's probability, when the named words go, and as many random ones."""
    for dataset, n_rows in (("trec6", 100), ("ag_news", 30), ("imdb", 8)):
        classifier, rng = Classifier.load(saved(data, dataset, "quick", 0)), np.random.default_rng(0)
        falls = []
        for text in scored_rows(data, dataset).text[:n_rows]:
            named, words = [word for word, _ in classifier.explain(text)], sorted(set(words_in(text.casefold())))
            at_random = [without(text, rng.choice(words, len(named), replace=False).tolist()) for _ in range(3)]
            whole, *rest = classifier.predict_proba([text, without(text, named), *at_random])
            falls.append(whole.max() - np.array(rest)[:, whole.argmax()])
        named_fall, *random_falls = np.mean(falls, axis=0)
        yield {"dataset": dataset, "rows": n_rows, "named": named_fall, "random": np.mean(random_falls)}


PIPELINE = """import json, sys
sys.modules["fastai_lp"] = sys.modules["fastai"] = None  # neither can be imported
from transformers import pipeline
found = pipeline("text-classification", sys.argv[1])(json.load(sys.stdin), truncation=True)
print(json.dumps([row["label"] for row in found]))"""


def exports(data: Path) -> Iterator[Row]:
    for dataset, method, n_rows in (("banking77", "auto", 500), ("trec6", "quick", 500), ("imdb", "quick", 150)):
        model, texts = saved(data, dataset, method, 0), scored_rows(data, dataset).text[:n_rows].tolist()
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-I", "-c", PIPELINE, str(export_transformers(model, folder))]
            theirs = json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True))
        yield {"dataset": dataset, "rows": n_rows, "agreement": (predict(model, texts).prediction == theirs).mean()}


if __name__ == "__main__":
    experiments: dict[str, Any] = {
        **{f"several-{dataset}": partial(several, dataset=dataset) for dataset in SEVERAL},
        **{function.__name__: function for function in (unknown, explanations, exports)},
    }
    run_experiments("using", __doc__, experiments)
