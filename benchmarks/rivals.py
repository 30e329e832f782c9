"""What people would use instead. Each takes a table with blank labels, and gives class probabilities for new texts."""

import math
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize

from fastai_lp.corpus.table import Corpus
from fastai_lp.corpus.targets import best_threshold
from fastai_lp.data.tasks import make_task
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder, Layer
from fastai_lp.views.names import name_texts

PENALTIES = [1, 10, 100, 1000]  # scikit-learn's C
TFIDF_ROWS = 3000  # unlabeled ones, from which the vocabulary and its weights are learnt too
SETFIT_PAIRS = 16  # in a step


def frozen(corpus: Corpus, model: str, texts: pd.DataFrame, mixed_precision: bool = True) -> list[Layer]:
    """The features of `texts` at three depths. The rivals read as we do: with the prefix, and both ends of a text."""
    task = make_task(corpus, model, keep="ends")
    return Encoder(task, FeatureCache(), mixed_precision=mixed_precision).layers(texts)


class _OneVsRest:
    """For several labels a row. Cross-validation chooses C and a threshold, which is then moved to one half."""

    def __init__(self, features: Any, labels: np.ndarray) -> None:
        fits = []
        for penalty in PENALTIES[1:]:
            head = OneVsRestClassifier(LogisticRegression(C=penalty, solver="liblinear", class_weight="balanced"))
            probs = cross_val_predict(head, features, labels, cv=4, method="predict_proba")
            threshold = best_threshold(labels, probs)
            fits.append((f1_score(labels, probs >= threshold, average="micro"), threshold, head))
        self.best_score_, self.threshold, head = max(fits, key=lambda fit: fit[0])
        self.head = head.fit(features, labels)

    def predict_proba(self, features: Any) -> np.ndarray:
        return self.head.predict_proba(features) - self.threshold + 0.5


def _tuned(features: Any, labels: np.ndarray) -> Any:
    if labels.ndim > 1:
        return _OneVsRest(features, labels)
    folds = StratifiedKFold(max(2, min(5, np.bincount(labels).min())))
    head = LogisticRegression(max_iter=300, class_weight="balanced")
    return GridSearchCV(head, {"C": PENALTIES}, cv=folds, scoring="neg_log_loss").fit(features, labels)


def probe(corpus: Corpus, test: pd.DataFrame, model: str) -> np.ndarray:
    """Logistic regression on centred frozen embeddings. Cross-validation on the labels chooses the layer and C."""
    n, fits = len(corpus.labels), []
    for layer in frozen(corpus, model, pd.concat([corpus.texts[corpus.is_labeled], test])):
        features = normalize(layer.whole - layer.whole[:n].mean(0))
        fits.append((_tuned(features[:n], corpus.labels), features[n:]))
    best, features = max(fits, key=lambda fit: fit[0].best_score_)
    return best.predict_proba(features)


def tfidf(corpus: Corpus, test: pd.DataFrame) -> np.ndarray:
    """Logistic regression on words and runs of characters, with C chosen likewise."""
    labeled = corpus.texts.text[corpus.is_labeled]
    counts = make_union(
        TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 2)),
        TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 4), analyzer="char_wb"),
    ).fit(pd.concat([labeled, corpus.texts.text[:TFIDF_ROWS]]))
    seen = np.unique((known := counts.transform(labeled)).indices)  # no other column can get a weight
    return _tuned(known[:, seen], corpus.labels).predict_proba(counts.transform(test.text)[:, seen])


def nearest_name(corpus: Corpus, test: pd.DataFrame, model: str) -> np.ndarray:
    """The class whose name is nearest, less each name's mean similarity. It uses no label."""
    names = name_texts(corpus.classes).reindex(range(len(corpus.classes)), fill_value="")
    of_names, of_texts = np.split(normalize(frozen(corpus, model, pd.concat([names, test]))[-1].whole), [len(names)])
    similarity = of_texts @ of_names.T
    return softmax(similarity - similarity.mean(0), axis=1)


def _train_setfit(model: str, labeled: pd.DataFrame, seed: int, steps: int, callback: Any, fit_head: bool) -> Any:
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, max_steps=steps, seed=seed, save_strategy="no", report_to="none")
        several = {"multi_target_strategy": "one-vs-rest"} if isinstance(labeled.label[0], list) else {}
        classifier = SetFitModel.from_pretrained(model, **several)
        classifier.model_body.max_seq_length = min(256, classifier.model_body.max_seq_length)
        trainer = Trainer(classifier, arguments, train_dataset=Dataset.from_pandas(labeled), callbacks=[callback])
        trainer.train() if fit_head else trainer.train_embeddings(labeled.text.tolist(), labeled.label.tolist())
    return classifier


def setfit(corpus: Corpus, test: pd.DataFrame, model: str, seed: int, seconds: float) -> tuple[np.ndarray, int]:
    """SetFit with its defaults, shortened to the steps that it makes in `seconds`; and the number of those."""
    from transformers import TrainerCallback

    stamps: list[float] = []

    class Clock(TrainerCallback):
        def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
            stamps.append(time.perf_counter())

        on_step_end = on_step_begin

    prefix = make_task(corpus, model).prefix
    labeled = pd.DataFrame(
        {"text": prefix + corpus.texts.text[corpus.is_labeled].to_numpy(), "label": corpus.labels.tolist()}
    )
    _train_setfit(model, labeled, seed, 2, Clock(), fit_head=False)
    affordable = math.ceil(seconds / np.diff(stamps)[::2].min())  # its loading and its head come on top
    indicators = corpus.kind.indicators(corpus.labels, len(corpus.classes))
    alike = int(np.triu(indicators @ indicators.T > 0).sum())
    epoch = math.ceil(2 * max(alike, len(labeled) * (len(labeled) + 1) // 2 - alike) / SETFIT_PAIRS)
    classifier = _train_setfit(model, labeled, seed, affordable if affordable < epoch else -1, Clock(), fit_head=True)
    texts, steps = (prefix + test.text).tolist(), min(affordable, epoch)
    if corpus.kind.separator:  # its own head, at a threshold of one half, gives almost no label
        head = _OneVsRest(classifier.encode(labeled.text.tolist()), corpus.labels)
        return head.predict_proba(classifier.encode(texts)), steps
    return classifier.predict_proba(texts, as_numpy=True), steps
