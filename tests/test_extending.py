"""A new method and a new view, each written here alone. CONTRIBUTING.md points to both."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from helpers import make_table, make_valid

from fastai_lp.all import Classifier, Recipe, compare, get_recipe, predict
from fastai_lp.methods.fit import fit
from fastai_lp.methods.method import Method
from fastai_lp.views.ngrams import Words
from fastai_lp.vote.features import Features, centred


@dataclass(frozen=True)
class SelfTraining(Method):
    """Train on the labels, take the surest answers for labels too, and train again."""

    recipe: Recipe
    share: float = 0.5  # of the unlabeled rows

    def fit(self, job, corpus, valid):
        task, unlabeled = job.tasks[0], np.flatnonzero(~corpus.is_labeled)
        probs = corpus.kind.probs(fit(job, self.recipe, task.encode(corpus)).read(unlabeled).logits)
        surest = probs.max(1).argsort()[::-1][: int(self.share * len(unlabeled))]
        targets = corpus.targets.copy()
        targets[unlabeled[surest]] = probs[surest].argmax(1)
        fitted = fit(job, self.recipe, task.encode(replace(corpus, targets=targets)), task.encode(valid))
        return replace(fitted, record=replace(fitted.record, unlabeled_used=len(surest)))


class Length:
    """A view of whether a text's number of words is odd, which no built-in view shows."""

    def read(self, corpus, rows):
        is_odd = corpus.texts.text.iloc[rows].str.split().str.len().to_numpy() % 2
        return Features({"odd length": centred(np.eye(2, dtype=np.float32)[is_odd])})


def test_a_new_method_trains_is_calibrated_saved_and_compared(short_run, tiny, tmp_path):
    method = SelfTraining(Recipe("self-training", lr=3e-3, head_lr=1e-2))
    short_run(make_table(90, 30), method, valid_df=make_valid(), max_steps=40, out=tmp_path)
    record = Classifier.load(tmp_path).record
    assert (record.recipe["name"], record.labeled_rows, record.unlabeled_used) == ("self-training", 30, 30)
    assert record.check.accuracy > 0.8 and predict(tmp_path, make_valid()).eval("prediction == label").mean() > 0.8

    options = {"test_df": make_valid(), "model": tiny(), "max_steps": 2, "epochs": 1, "seeds": 1}
    results = compare(make_table(), ["supervised", method, method.replace(name="all", share=1)], **options)
    assert results.unlabeled_used.tolist() == [0, 39, 78]


def test_a_comparison_tells_a_new_methods_settings_apart(tiny, tmp_path):
    options = {"test_df": make_valid(), "model": tiny(), "max_steps": 2, "seeds": 1, "out": tmp_path}
    runs = [compare(make_table(), SelfTraining(Recipe("mine"), share), **options) for share in (0.5, 1)]
    assert [run.unlabeled_used[0] for run in runs] == [39, 78]


def test_a_new_view_is_weighed_in_the_vote(short_run):
    texts = make_table(200).text.drop_duplicates()
    df = pd.DataFrame({"text": texts, "label": np.where(texts.str.split().str.len() % 2, "odd", "even")})
    without, with_it = (
        Classifier(short_run(df, get_recipe("quick").replace(views=views), check=False)).record.view_weights
        for views in ([], [Length()])
    )
    assert "odd length" not in without and max(with_it, key=with_it.get) == "odd length"


def test_views_that_use_one_name_are_all_weighed(short_run):
    learn = short_run(make_table(), get_recipe("quick").replace(views=[Words(dimensions=3), Words(2)]), check=False)
    assert {"words", "words (2)", "words (3)"} <= set(Classifier(learn).record.view_weights)
