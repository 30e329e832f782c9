"""The scikit-learn estimator, and the export for plain transformers."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import TOPICS, make_pairs, make_table, make_tagged, make_valid
from huggingface_hub import ModelCard
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from transformers import pipeline

from fastai_lp.all import Classifier, InputError, export_transformers, get_recipe, sample_tickets
from fastai_lp.cli import main
from fastai_lp.estimator import FewLabelClassifier
from fastai_lp.runtime.classifier import without_fading

DF, VALID = make_table(120, 30), make_valid()
# scikit-learn's other checks fit on random numbers, and it skips them itself for an estimator that takes texts.
CHECKS = """estimator_cloneable estimator_repr estimator_tags_renamed valid_tag_types no_attributes_set_in_init
parameters_default_constructible get_params_invariance set_params mixin_order do_not_raise_errors_in_init_or_set_params
estimators_unfitted requires_y_none""".split()  # noqa: SIM905


@pytest.fixture
def estimator(tiny):
    return FewLabelClassifier("quick", model=tiny())


@pytest.mark.parametrize("check", CHECKS)
def test_scikit_learns_checks(estimator, check):
    getattr(estimator_checks, f"check_{check}")("FewLabelClassifier", estimator)


@pytest.mark.parametrize("names", [list(TOPICS), [10, 9, 8], [2.0, 0.0, 1.0], ["10", "9", "007"]])
def test_the_classes_keep_their_type_and_order(estimator, names):
    named = dict(zip(TOPICS, names, strict=True))
    with pytest.raises(NotFittedError):
        estimator.predict(VALID.text)
    estimator.fit(DF.text.tolist(), [named.get(label) for label in DF.label])
    assert estimator.classes_.tolist() == sorted(names)
    assert (estimator.predict(VALID.text) == VALID.label.map(named)).mean() > 0.85
    assert np.array_equal(
        estimator.classes_[estimator.predict_proba(VALID.text).argmax(1)], estimator.predict(VALID.text)
    )


def test_pickling_pipelines_and_searches(estimator):
    fitted = clone(estimator).fit(DF.text, DF.label)
    assert np.array_equal(
        pickle.loads(pickle.dumps(fitted)).predict_proba(VALID.text), fitted.predict_proba(VALID.text)
    )
    assert max(DF.text, key=len).encode() not in pickle.dumps(fitted)
    chain = make_pipeline(FunctionTransformer(lambda df: df[["text"]]), estimator).fit(DF, DF.label)
    assert chain.score(DF, DF.label) == fitted.score(DF.text[:30], DF.label[:30]) > 0.85
    X, y = DF.text[:30], DF.label[:30]
    assert cross_val_score(estimator, X, y, cv=2, params={"unlabeled": DF.text[30:]}, error_score="raise").mean() > 0.7
    search = GridSearchCV(
        estimator.set_params(max_steps=1), {"method": ["supervised", "quick"]}, cv=2, error_score="raise"
    )
    assert search.fit(X, y).best_params_ == {"method": "quick"}


def test_a_matrix_gives_several_labels(estimator):
    df = make_tagged(150, 80)
    y = df.label.str.get_dummies()[list(TOPICS)].where(df.label.notna()).to_numpy()
    assert (estimator.fit(df.text, y).predict(df.text[:80]) == y[:80]).mean() > 0.85


def probs_of(folder, inputs, classes):
    found = pipeline("text-classification", str(folder))(inputs, top_k=None)
    return pd.DataFrame([{each["label"]: each["score"] for each in row} for row in found])[
        list(map(str, classes))
    ].to_numpy()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in ("bert", "distilbert", "roberta", "xlm-roberta")),
        ("bert", {"df": make_pairs(), "pair_col": "answer"}),
        ("bert", {"df": make_tagged(), "multi_label": "|"}),
    ],
)
def test_a_plain_pipeline_gives_our_probabilities(short_run, tiny, tmp_path, family, options):
    learn = short_run(method="quick", model=tiny(family), mixed_precision=False, **options)
    classifier, rows = without_fading(Classifier(learn)), options.get("df", VALID)[:20]
    inputs = rows.filter(["text", "answer"]).rename(columns={"answer": "text_pair"}).to_dict("records")
    found = probs_of(export_transformers(learn, tmp_path), inputs, classifier.classes)
    assert found == pytest.approx(classifier.predict_proba(rows), abs=2e-3)


@pytest.mark.parametrize(
    ("family", "head", "cause"),
    [("gpt2", "linear", "family"), ("lstm", "linear", "family"), ("bert", "concat", "concat")],
)
def test_other_models_are_refused(short_run, tiny, tmp_path, family, head, cause):
    learn = short_run(None, get_recipe("supervised").replace(head=head), model=tiny(family), max_steps=1)
    with pytest.raises(InputError, match=f"can't run this model, as .*{cause}"):
        export_transformers(learn, tmp_path / "out")
    assert not (tmp_path / "out").exists()


WITHOUT_US = """import json, sys
sys.modules["fastai_lp"] = sys.modules["fastai"] = None
from transformers import pipeline
print(json.dumps(pipeline("text-classification", sys.argv[1])(json.load(sys.stdin))))"""


@pytest.mark.slow
def test_a_real_model_with_a_prefix_runs_without_our_code_and_has_a_card(tickets, tmp_path):
    assert main(["export", str(tickets), "--transformers", "--out", str(tmp_path)]) == 0
    texts = [
        *sample_tickets("test").text[40:],
        "My parcel never came. " * 40 + "I was charged twice. " * 900 + "Where is my parcel? " * 40,
    ]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_US, tmp_path], input=json.dumps(texts), capture_output=True, text=True
    )
    found, classifier = pd.DataFrame(json.loads(done.stdout)), without_fading(Classifier.load(tickets))
    assert found.label.tolist() == classifier.predict(texts)
    assert found.score[:-1].tolist() == pytest.approx(classifier.predict_proba(texts[:-1]).max(1), abs=2e-3)
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.pipeline_tag, card.data.base_model) == ("text-classification", "intfloat/e5-small-v2")
    assert card.data.eval_results[0].metric_value == pytest.approx(classifier.record.check.accuracy, abs=1e-4)
    assert (
        "agrees with the trained model on 100.0%" in card.text
        and "auto_map" not in (tmp_path / "config.json").read_text()
    )


def test_a_retrain_withdraws_the_export_and_a_format_must_be_chosen(short_run, tmp_path):
    short_run(None, "quick", out=tmp_path)
    assert main(["export", str(tmp_path)]) == main(["export", str(tmp_path), "--transformers", "--int8"]) == 2
    assert export_transformers(tmp_path) == tmp_path / "transformers"
    short_run(None, "quick", out=tmp_path)
    assert not (tmp_path / "transformers").exists()
