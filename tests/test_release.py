"""What earlier releases stored opens, and gives what it gave. Each made its own fixtures, in float32."""

import importlib
import json
import os
import pickle
import shutil
import socket
from pathlib import Path

import pandas as pd
import pytest
import torch
from fastai.learner import load_learner
from helpers import FIXTURES, spy_on, weights
from safetensors.torch import load_file

from fastai_lp.all import (
    Classifier,
    InputError,
    SemiSupervisedDataLoaders,
    ask,
    compare,
    drift,
    evaluate,
    export_transformers,
    get_recipe,
    load_classifier,
    predict,
    predict_file,
    save_classifier,
    train,
)
from fastai_lp.compare import runs
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.methods.journal import RefuseNaN

OPTIONS = {
    "0.1.0": {"model": "base", "max_steps": 24, "epochs": 4},
    "0.2.0": {"model": "base", "max_steps": 72, "epochs": 4, "mixed_precision": False},
    "0.3.0": {"model": "base", "max_steps": 72, "epochs": 4, "mixed_precision": False},
}
ALL_COLUMNS = {"precision": 0.8, "reject_unknown": True, "probabilities": True}
ASKED = {"0.1.0": {}, "0.2.0": ALL_COLUMNS, "0.3.0": ALL_COLUMNS}
pytestmark = pytest.mark.filterwarnings("ignore:load_learner")
since_0_2 = pytest.mark.parametrize("release", ["0.2.0", "0.3.0"], indirect=True)
since_0_3 = pytest.mark.parametrize("release", ["0.3.0"], indirect=True)


@pytest.fixture(params=OPTIONS)
def release(request, tmp_path, monkeypatch):
    monkeypatch.setattr("fastai_lp.models.heads.cpu_has_bf16", lambda: False)
    monkeypatch.setattr("fastai_lp.models.reading.best_precision", lambda *_: "float32")
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"release-{request.param}", tmp_path / "release"))
    for file in shutil.copytree(FIXTURES / "release-0.1.0/base", Path("base"), dirs_exist_ok=True).iterdir():
        os.utime(file, ns=(0, 0))  # git keeps no times, and a stored run knows its model's
    return request.param


def assert_as_released(model, file="predictions.csv", **asked):
    expected = pd.read_csv(file)
    found = predict(model, expected[["text"]], **asked)
    found, expected = (df.assign(prediction=df.prediction.fillna("")) for df in (found, expected))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=2e-4)


def test_its_model_folder_also_once_saved_again(release):
    stored = json.loads(Path("model/report.json").read_text())["provenance"]
    for folder in ("model", save_classifier(load_classifier("model"), "again")):
        assert_as_released(folder, **ASKED[release])
        assert Classifier.load(folder).record.check.accuracy == stored["check"]["accuracy"]


def test_its_exported_learner(release):
    learn, expected = load_learner("export.pkl"), pd.read_csv("predictions.csv")
    assert_as_released(learn, **ASKED[release])
    assert learn.predict(expected.text[0])[2].max() == pytest.approx(expected.confidence[0], abs=1e-4)


@since_0_2
def test_its_exports_pickles_and_weights(release):
    assert_as_released("onnx", **ASKED[release])
    assert_as_released(load_learner("several-labels.pkl"), "several-labels.csv")
    assert_as_released(pickle.loads(Path("estimator.pkl").read_bytes()).classifier_, "estimator.csv")
    learn = load_classifier("model")
    learn.model_dir = "."
    learn.model.head[0].weight.data.zero_()
    assert_as_released(learn.load("weights", with_opt=False), **ASKED[release])


@since_0_2
def test_its_folders_of_scores_and_for_transformers_are_written_anew(release):
    before = json.loads(Path("evaluation/evaluation.json").read_text())
    assert evaluate("model", "test.csv", out="evaluation").accuracy == before["accuracy"]
    export_transformers("model", "transformers")
    assert not list(Path("transformers").glob("*.1.*"))


@since_0_3
def test_its_checkpoint_of_an_unchanged_recipe_ends_at_the_same_weights(release, capsys):
    learn = train("train.csv", out="interrupted", resume=True, **OPTIONS[release])
    assert "Resuming after epoch" in capsys.readouterr().out
    torch.testing.assert_close(weights(learn), weights(load_classifier("model")), atol=1e-4, rtol=0)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], indirect=True)
def test_its_checkpoint_of_a_recipe_that_is_gone_goes_on_from_its_weights(release, capsys, monkeypatch):
    def begin(cb):
        started.append({f"model/{name}": value.clone() for name, value in cb.model.state_dict().items()})

    def stop_once(cb):
        if len(started) == 1:
            raise KeyboardInterrupt

    stored, started = load_file("interrupted/.checkpoint/model.safetensors"), []
    with pytest.raises(InputError, match="have changed since the checkpoint: the method"):
        train("train.csv", "te", out="interrupted", resume=True, **OPTIONS[release])
    monkeypatch.setattr("fastai_lp.methods.journal.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(RefuseNaN, "before_fit", begin, raising=False)
    monkeypatch.setattr(RefuseNaN, "after_train", lambda cb: cb.epoch == 1 and stop_once(cb), raising=False)
    with pytest.raises(KeyboardInterrupt):
        train("train.csv", out="interrupted", resume=True, check=False, **OPTIONS[release])
    assert "goes on from its weights, under today's recipe" in capsys.readouterr().out
    assert all(value.equal(stored[name]) for name, value in started[0].items())

    learn = train("train.csv", out="interrupted", resume=True, check=False, **OPTIONS[release])
    assert "Resuming after epoch 1" in capsys.readouterr().out
    assert (predict(learn, pd.read_csv("test.csv")).eval("prediction == label")).mean() > 0.7


def test_its_comparison_keeps_its_runs_and_reuses_those_of_unchanged_recipes(release, monkeypatch):
    stored, fits = pd.read_csv("comparison/results.csv"), spy_on(monkeypatch, runs, "run_job")
    methods = ["supervised"] if release == "0.1.0" else ["supervised", "te", "auto"]
    found = compare("train.csv", methods, [9], seeds=2, test_df="test.csv", out="comparison", **OPTIONS[release])
    kept = pd.read_csv("comparison/earlier_results.csv")
    pd.testing.assert_frame_equal(kept, stored.sort_values(["seed", "method"], ignore_index=True))
    if release == "0.1.0":  # its recipes have all changed
        assert len(fits) == 2
    else:
        assert len(fits) == 2  # those of auto, which could have been given another run's plan
        is_reused = found.method != "auto"
        assert found.accuracy[is_reused].tolist() == pytest.approx(stored.accuracy[is_reused].tolist())


def test_training_into_its_folder_leaves_none_of_its_files(release):
    train("train.csv", "quick", model="base", out="model")
    assert not Path("model/config.json").exists() and not list(Path("model").glob("*.1.*"))


@since_0_3
def test_its_static_model_pickled_classifier_and_learner_with_callbacks(release):
    with pytest.warns(UserWarning, match="Make it again with distill"):
        assert_as_released("static", "static.csv", reject_unknown=True, probabilities=True)
    assert_as_released(pickle.loads(Path("classifier.pkl").read_bytes()), **ASKED[release])
    assert_as_released(load_learner("with-callbacks.pkl"), "with-callbacks.csv")


@since_0_3
def test_its_language_model_is_trained_on(release):
    learn = train("train.csv", "supervised", model="language-model", max_steps=2)
    assert Classifier(learn).record.stages == ["pretrained", "lm-all", "classifier"]


@since_0_3
def test_its_folder_of_drift_is_written_anew(release):
    before = json.loads(Path("drift/drift.json").read_text())
    found = drift("model", "new.csv", out="drift")
    assert found.confidence == pytest.approx(before["confidence"]) and found.moved == before["moved"]
    assert not list(Path("drift").glob("*.1.*"))


@since_0_3
def test_its_batch_job_goes_on(release, capsys):
    os.utime("new.csv", ns=(0, 0))
    predict_file("onnx", "new.csv", "parts/")
    assert "Going on after 1 part" in capsys.readouterr().err


@since_0_3
def test_its_labels(release):
    corpus = read_corpus(["to-label.csv", "labels.csv"]).corpus
    labels = corpus.items.dropna().set_index("text").label
    assert labels.value_counts().to_dict() == {"fruit": 2, "metal": 1, "water": 2}
    assert labels["=plum or pear"] == "fruit" and corpus.descriptions == {"fruit": "what grows on trees"}


@since_0_3
def test_its_llm_answers_are_not_asked_for_again(release, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        found = ask(
            "to-label.csv",
            "asked.csv",
            llm="stand-in",
            url=url,
            classes="fruit,metal,water",
            timeout=0.1,
            overwrite=True,
        )
    assert found.hint.tolist() == ["fruit", "metal", "water"] * 2 + ["fruit", "metal", "fruit"]
    assert "Sending 0 rows" in capsys.readouterr().out


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"], indirect=True)
def test_any_of_its_callbacks_is_found_where_a_pickle_names_it(release):
    for module, names in json.loads(Path("names.json").read_text()).items():
        for name in names if module.startswith("fastai_lp.callback.") else []:
            assert callable(getattr(importlib.import_module(module), name))


@pytest.mark.parametrize("name", ["auto", "quick"])
def test_a_pickled_recipe_that_had_a_panel_still_has_one(short_run, name):
    recipe = get_recipe(name).recipe
    vars(recipe).update(panel=True, fine_tune=name == "auto")  # as unpickling leaves it
    run = Classifier(short_run(None, recipe, check=False)).record
    assert run.view_weights and bool(run.steps) == (name == "auto")


@since_0_3
def test_its_exported_learner_trains_on_as_our_text_learner(release):
    learn = load_learner("with-callbacks.pkl")
    learn.dls = SemiSupervisedDataLoaders.from_df("train.csv", model="base", epoch_steps=20)
    learn.fit(1)
    assert learn.fit_log.unlabeled_used > 0 and not learn.fit_log.history.weight[:10].any()


@pytest.mark.parametrize("module", ["cotraining", "distillation"])
def test_a_pickle_that_names_co_training_opens_and_refuses_to_train(learner, module):
    callback = pickle.loads(f"cfastai_lp.callback.{module}\nCoTraining\n)R.".encode())
    with pytest.raises(InputError, match="use TemporalEnsembling"):
        learner().fit(1, cbs=callback)
