"""A model's folder has one writer, and holds the old model or the new one."""

import functools
import itertools
import multiprocessing
import os
import random
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from helpers import CASES, FIXTURES, make_pairs, make_table, make_valid, spy_on

from fastai_lp.all import Classifier, InputError, load_classifier, save_classifier, train
from fastai_lp.cli import main
from fastai_lp.export import folder as store
from fastai_lp.methods.journal import RefuseNaN

TEXTS = make_valid(6).text.tolist()


def fingerprint(model):
    classifier = Classifier.load(model) if isinstance(model, Path) else Classifier(model)
    return classifier.classes, classifier.predict_proba(TEXTS).round(4).tolist()


@pytest.fixture
def two(short_run, tiny):
    """Learners that share no file, and whose class names sort differently."""
    renamed = make_table().replace({"label": {"fruit": "zz", "metal": "aa"}})
    return short_run(None, "quick", check=False), short_run(renamed, "quick", model=tiny("lstm"), check=False)


def die_at(step):
    """Have this process killed just before that many calls that change the disk."""
    count = itertools.count()

    def guarded(real, *args, **kwargs):
        return os.kill(os.getpid(), signal.SIGKILL) if next(count) == step else real(*args, **kwargs)

    for name in ("mkdir", "rename", "replace", "link", "unlink", "rmdir", "fsync"):
        setattr(os, name, functools.partial(guarded, getattr(os, name)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_save_killed_at_each_of_its_steps(two, tmp_path):
    (old, new), seen = two, []
    expected, start = [fingerprint(learn) for learn in two], save_classifier(old, tmp_path / "start")
    (start / "notes.txt").write_text("mine")
    for step in itertools.count():
        folder = shutil.copytree(start, tmp_path / str(step))
        if not (child := os.fork()):
            try:
                die_at(step)
                save_classifier(new, folder)
            finally:
                os._exit(0)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        seen.append(expected.index(fingerprint(folder)))
        save_classifier(old, folder)  # the next writer is not held up, and leaves nothing of the other
        assert {file.name: file.read_bytes() for file in folder.glob("[!.]*")} == {
            file.name: file.read_bytes() for file in start.glob("[!.]*")
        }
        if not was_killed:
            break
    assert seen == sorted(seen) and seen.count(0) > 5 < seen.count(1)


@pytest.mark.slow
def test_a_reader_during_20_retrains(tiny, tmp_path):
    def retrain(name):
        return train(
            CASES / f"{name}.csv",
            "quick",
            model=tiny(),
            check=False,
            overwrite=True,
            out=tmp_path,
            max_len=8 + len(name),
        )

    expected, seen = [fingerprint(retrain(name)) for name in ("base", "base_renamed")], []
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fastai_lp.all"])
    writer = context.Process(target=retrain_20_times, args=(tiny(), tmp_path))
    writer.start()
    while writer.is_alive():
        seen.append(expected.index(fingerprint(tmp_path)))
    assert writer.exitcode == 0 and np.count_nonzero(np.diff(seen)) > 5


def retrain_20_times(model, out):
    for name in ("base", "base_renamed") * 10:
        train(CASES / f"{name}.csv", "quick", model=model, check=False, overwrite=True, out=out, max_len=8 + len(name))


def test_a_save_in_the_middle_of_a_load(two, tmp_path, monkeypatch):
    saves, real = [two[1]], store.load_file
    save_classifier(two[0], tmp_path)
    monkeypatch.setattr(
        store, "load_file", lambda file: (saves and save_classifier(saves.pop(), tmp_path), real(file))[1]
    )
    assert fingerprint(tmp_path) == fingerprint(two[1])


def test_weights_copied_from_another_model_are_refused(learner, tmp_path):
    first, second = (save_classifier(learner(seed=seed), tmp_path / str(seed)) for seed in (0, 1))
    shutil.copy(first / "model.safetensors", second)
    with pytest.raises(InputError, match="from another model"):
        load_classifier(second)


def test_a_second_run_into_the_folder_is_refused_and_disturbs_nothing(short_run, tiny, tmp_path, monkeypatch, capsys):
    command, statuses = ["train", str(CASES / "base_renamed.csv"), "--out", str(tmp_path), "--model", tiny()], []

    def meanwhile(cb):
        if cb.epoch == 1 and not statuses:
            statuses.append(ThreadPoolExecutor().submit(main, command).result())
            assert (tmp_path / ".checkpoint/model.safetensors").exists()

    monkeypatch.setattr("fastai_lp.methods.journal.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(RefuseNaN, "before_batch", meanwhile, raising=False)
    learn = short_run(CASES / "base.csv", "te", epochs=2, check=False, out=tmp_path)
    assert statuses == [2] and "Another run is writing" in capsys.readouterr().err
    assert fingerprint(tmp_path) == fingerprint(learn)


def test_a_checkpoint_is_used_only_with_resume(short_run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fastai_lp.methods.journal.Journal.clear", lambda self: None)  # as if it could not be removed
    monkeypatch.setattr("fastai_lp.methods.journal.CHECKPOINT_SECONDS", 0)
    for _ in range(2):
        short_run(None, "te", check=False, out=tmp_path)
    assert "Resuming" not in capsys.readouterr().out


def test_a_retrain_removes_what_is_stale_and_keeps_what_is_the_users(short_run, exports, tmp_path, capsys):
    shutil.copytree(FIXTURES / "onnx-2-bert", tmp_path / "m/onnx-int8")
    folder = shutil.copytree(FIXTURES / "release-0.1.0/model", tmp_path / "m", dirs_exist_ok=True)
    for round_number in (1, 2):  # into the folder of a release before digests, then into our own
        (folder / "README.md").write_text(f"my notes {round_number}")
        learn = short_run(None, "quick", out=folder)
        assert (folder / f"README.{round_number}.md").read_text() == f"my notes {round_number}"
    assert [file.name for file in (folder / "onnx-int8").iterdir()] == ["expected.csv"]
    shutil.copytree(exports / "onnx", folder / "onnx")
    save_classifier(learn, folder)
    assert not (folder / "onnx").exists() and not (folder / "report.html").exists()
    assert "exported from the model before" in capsys.readouterr().out


@pytest.mark.parametrize("content", ['{"labels": ["a"]}', '{"format_version": 1}', "[]", "not JSON"])
def test_another_programs_classifier_json_is_not_ours_to_replace(short_run, tmp_path, content):
    (tmp_path / "classifier.json").write_text(content)
    with pytest.raises(InputError, match="holds other files"):
        short_run(out=tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == [content]


def test_plain_transformers_refuses_the_folder(learner, tmp_path):
    with pytest.raises((ValueError, OSError), match="config"):
        transformers.pipeline("text-classification", model=str(save_classifier(learner(), tmp_path / "model")))


def test_a_new_fit_outdates_the_check_and_the_class_bias(short_run, tmp_path):
    learn = short_run(make_pairs(), "supervised", pair_col="answer", valid_df=make_pairs(50, 1))
    assert learn.model.class_bias.any() and Classifier(learn).record.check is not None
    learn.fit(1)
    loaded = load_classifier(save_classifier(learn, tmp_path))
    assert not loaded.model.class_bias.any() and set(loaded.model.provenance) == {"stages", "fingerprints"}


@pytest.mark.parametrize("method", ["auto", "ulmfit"])
def test_the_callers_random_state_is_left_as_it_was(short_run, tiny, tmp_path, method):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    tiny()
    assert draws(lambda: short_run(None, method, out=tmp_path, check=False)) == draws(lambda: None)


def test_no_private_scratch_folder_hands_its_access_rights_on(learner, tmp_path, monkeypatch):
    learn, made = learner(), spy_on(monkeypatch, os, "mkdir")
    folder = save_classifier(learn, tmp_path / "model")
    assert {mode for _, mode, _ in made} == {0o777}  # with 0o700, Windows gives the files an owner-only access list
    (tmp_path / "plain").touch()
    assert {file.stat().st_mode for file in folder.glob("[!.]*")} == {(tmp_path / "plain").stat().st_mode}
