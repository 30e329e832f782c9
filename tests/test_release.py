"""What release 0.1.0 stored opens, and gives what it gave. That release made the fixtures, in float32."""

import importlib
import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from fastai.learner import load_learner
from helpers import FIXTURES, spy_on

from fastai_lp.all import Classifier, compare, predict, train
from fastai_lp.compare import runs

AS_RELEASED = {"model": "base", "max_steps": 24, "epochs": 4}


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "release-0.1.0", tmp_path / "release"))
    for file in Path("base").iterdir():  # git keeps no times, and a stored run knows its model's
        os.utime(file, ns=(0, 0))


def assert_as_released(model):
    expected = pd.read_csv("predictions.csv")
    pd.testing.assert_frame_equal(predict(model, expected[["text"]]), expected, check_dtype=False, atol=1e-4)


def test_its_model_folder():
    assert_as_released("model")
    stored = json.loads(Path("model/report.json").read_text())["provenance"]
    assert Classifier.load("model").record.check.accuracy == stored["check"]["accuracy"]


@pytest.mark.filterwarnings("ignore:load_learner")
def test_its_exported_learner():
    learn, expected = load_learner("export.pkl"), pd.read_csv("predictions.csv")
    assert_as_released(learn)
    assert learn.predict(expected.text[0])[2].max() == pytest.approx(expected.confidence[0], abs=1e-4)


@pytest.mark.parametrize("method", [None, "co-training"])
def test_its_checkpoint_of_auto_resumes_as_co_training(monkeypatch, capsys, method):
    monkeypatch.setattr("fastai_lp.models.heads.cpu_has_bf16", lambda: False)
    monkeypatch.setattr("fastai_lp.models.reading.best_precision", lambda *_: "float32")
    train("train.csv", method, out="interrupted", resume=True, **AS_RELEASED)
    assert "Resuming after epoch" in capsys.readouterr().out
    assert_as_released("interrupted")


def test_its_comparison_is_reused_with_no_training(monkeypatch):
    stored, fits = pd.read_csv("comparison/results.csv"), spy_on(monkeypatch, runs, "run_job")
    methods = ["supervised", "te", "co-training"]
    found = compare("train.csv", methods, [9], seeds=2, test_df="test.csv", out="comparison", **AS_RELEASED)
    assert not fits and found.accuracy.tolist() == pytest.approx(stored.accuracy.tolist())


def test_training_into_its_folder_leaves_none_of_its_files():
    train("train.csv", "quick", model="base", out="model")
    assert not Path("model/config.json").exists() and not list(Path("model").glob("*.1.*"))


def test_its_import_paths():
    for module, names in json.loads(Path("names.json").read_text()).items():
        assert set(names) <= set(vars(importlib.import_module(module))), module
