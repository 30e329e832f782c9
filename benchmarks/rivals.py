"""What people would use instead, as baselines for `compare`."""

import functools
import math
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from fastai_lp.compare.baseline import Baseline

Scorer = Callable[[pd.DataFrame], Any]


@functools.cache
def _embed(model: str, texts: tuple[str, ...]) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(model).encode(list(texts), normalize_embeddings=True)


def probe(model: str) -> Baseline:
    """Logistic regression on frozen sentence embeddings, with the C that did best on held-out rows."""

    def fit(labeled: pd.DataFrame, seed: int) -> Scorer:
        head = LogisticRegression(C=10, max_iter=1000).fit(_embed(model, tuple(labeled.text)), labeled.label)
        return lambda table: head.predict_proba(_embed(model, tuple(table.text)))

    return Baseline("probe", fit)


def _train_setfit(model: str, labeled: pd.DataFrame, seed: int, steps: int, callbacks: Any = None) -> Any:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    counts = labeled.label.value_counts()
    alike = (counts * (counts + 1) // 2).sum()
    usual = math.ceil(2 * max(alike, len(labeled) * (len(labeled) + 1) // 2 - alike) / 16)  # an epoch of its pairs
    with tempfile.TemporaryDirectory() as folder:
        cap = steps if steps < usual else -1
        arguments = TrainingArguments(folder, max_steps=cap, seed=seed, save_strategy="no", report_to="none")
        classifier = SetFitModel.from_pretrained(model)
        Trainer(classifier, arguments, train_dataset=Dataset.from_pandas(labeled), callbacks=callbacks).train()
    return classifier


def setfit(model: str, steps: int) -> Baseline:
    """SetFit with its defaults, shortened to `steps` if its epoch is longer."""

    def fit(labeled: pd.DataFrame, seed: int) -> Scorer:
        classifier = _train_setfit(model, labeled, seed, steps)
        return lambda table: classifier.predict_proba(table.text.tolist(), as_numpy=True)

    return Baseline("SetFit", fit)


def setfit_pace(model: str, labeled: pd.DataFrame, steps: int) -> float:
    """The median seconds of a SetFit step on this machine."""
    from transformers import TrainerCallback

    ends: list[float] = []

    class Clock(TrainerCallback):
        def on_step_end(self, *args: Any, **kwargs: Any) -> None:
            ends.append(time.perf_counter())

    _train_setfit(model, labeled, 0, steps, [Clock()])
    return float(np.median(np.diff(ends)))
