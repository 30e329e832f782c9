"""A static model that passes its doubts to its teacher."""

import json
import pickle
import shutil

import numpy as np
import pytest
from helpers import WORDS, make_table, make_tagged, make_valid

from fastai_lp.all import Classifier, InputError, count, distill, evaluate, predict
from fastai_lp.cli import main

MIXED = [" ".join(words) for words in np.random.default_rng(0).choice(WORDS, (900, 6))]  # of no clear class
TAUGHT, NEW = MIXED[:600], [*MIXED[600:], "", "zzz qqq"]


@pytest.fixture(scope="module")
def folder(exports, build_once):
    def build(folder):
        make_table(600).assign(text=TAUGHT).to_csv(file := folder / "texts.csv", index=False)
        arguments = [exports / "onnx", file, "--out", folder / "cascade", "--rows", 600, "--cascade"]
        assert main(["distill", *map(str, arguments)]) == 0

    return build_once("cascade", build) / "cascade"


def sure_from(folder, tmp_path, least):
    marker = shutil.copytree(folder, tmp_path / str(least)) / "static.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | {"sure_from": least}))
    return Classifier(marker.parent)


def test_each_row_gets_one_models_answer_and_only_the_teacher_declines(exports, folder, tmp_path):
    cascade, teacher, static = Classifier(folder), Classifier(exports / "onnx"), sure_from(folder, tmp_path, -2)
    own, theirs, alone = (model.predict_proba(NEW) for model in (cascade, teacher, static))
    is_passed = np.isclose(own, theirs, atol=1e-5).all(1)
    assert own[~is_passed] == pytest.approx(alone[~is_passed]) and 0 < is_passed.mean() < 1
    assert is_passed.mean() == pytest.approx(cascade.record.distilled["passed_on"], abs=0.2)
    assert (own.argmax(1) != theirs.argmax(1)).sum() < (alone.argmax(1) != theirs.argmax(1)).sum()
    declined, by_teacher = (predict(model, NEW, reject_unknown=True).prediction.isna() for model in (cascade, teacher))
    assert declined.tolist() == (by_teacher & is_passed).tolist() and declined.any()
    assert sure_from(folder, tmp_path, 2).predict_proba(NEW) == pytest.approx(theirs, abs=1e-5)


def test_it_works_wherever_a_model_does(folder):
    cascade, valid = Classifier(folder), make_valid(90)
    assert evaluate(folder, valid).accuracy > 0.9 and len(count(folder, valid)) == 3 and cascade.predict([]) == []
    found = predict(folder, ["the apple of pear", ""], explain=True, precision=0.6)
    assert found.prediction.tolist() == ["fruit", None] and found.explanation[0]
    alone = np.concatenate([cascade.predict_proba([text]) for text in NEW[-20:]])
    assert pickle.loads(pickle.dumps(cascade)).predict_proba(NEW[-20:]) == pytest.approx(alone, abs=1e-5)


def test_a_damaged_one_is_refused_and_a_static_model_replaces_it(exports, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    distill(exports / "onnx", make_table(120), copy)
    assert not (copy / "model.onnx").exists() and "passed_on" not in Classifier(copy).record.distilled
    (shutil.copytree(folder, tmp_path / "cut") / "model.onnx").unlink()
    with pytest.raises(InputError, match=r"model\.onnx is missing"):
        Classifier(tmp_path / "cut")


@pytest.mark.slow
def test_a_learner_with_several_labels_a_row_is_exported_for_it(short_run, tmp_path):
    teacher, test = short_run(make_tagged(200, 120), "quick", multi_label="|"), make_tagged(100, 100, seed=3)
    cascade = distill(teacher, make_tagged(500, 0, seed=1), tmp_path, cascade=True)
    assert cascade.threshold == Classifier(teacher).threshold
    assert evaluate(cascade, test).micro_f1 == pytest.approx(evaluate(teacher, test).micro_f1, abs=0.03)
