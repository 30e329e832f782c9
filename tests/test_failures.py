"""Whatever stops a run, nothing is lost and the message says what to do."""

import errno
import json
import multiprocessing
import os
import signal

import pandas as pd
import pytest
import torch
from helpers import make_table, make_valid, spy_on

from fastai_lp.all import FGE, SWA, Contrastive, InputError, get_recipe, load_classifier, predict, train
from fastai_lp.cli import main
from fastai_lp.methods import fit
from fastai_lp.methods.journal import RefuseNaN


@pytest.fixture
def run(tiny):
    def run(out, method="te", df=None, **options):
        options = {"model": tiny(), "epochs": 4, "max_steps": 20, "check": False, "out": out, **options}
        return train(make_table() if df is None else df, method, **options)

    return run


def stop_at(monkeypatch, step, stop, checkpoint_seconds=0):
    monkeypatch.setattr("fastai_lp.methods.journal.CHECKPOINT_SECONDS", checkpoint_seconds)
    steps = iter(range(10**6))
    monkeypatch.setattr(RefuseNaN, "before_batch", lambda self: next(steps) == step and stop(), raising=False)


def interrupt():
    raise KeyboardInterrupt


def killed_run(out, method, step, options):
    stop_at(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL))
    train(make_table(), method, out=out, **options)


@pytest.mark.parametrize(
    ("method", "kills"),  # before the term starts, after it, and within a check that trains
    [("te", (7, 12, 50)), ("auto", (7, 12))],
)
@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tiny, tmp_path, method, kills):
    options = {"model": tiny(), "epochs": 4, "max_steps": 20, "resume": True}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fastai_lp.all"])
    for step in kills:
        process = context.Process(target=killed_run, args=(tmp_path / "broken", method, step, options))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    resumed = train(make_table(), method, out=tmp_path / "broken", **options)
    whole = train(make_table(), method, out=tmp_path / "whole", **options)
    pd.testing.assert_frame_equal(*(predict(tmp_path / n, make_valid()) for n in ("broken", "whole")), check_exact=True)
    assert resumed.model.provenance["unlabeled_used"] == whole.model.provenance["unlabeled_used"] > 0
    assert not (tmp_path / "broken/.checkpoint").exists()


@pytest.mark.parametrize(
    "recipe",
    [
        get_recipe("mean-teacher").replace(SWA(start=0.5)),
        get_recipe("vat").replace(FGE(start=0.4)),
        get_recipe("te", "paper"),  # stops within an accumulated step
        get_recipe("ulmfit"),
        get_recipe("supervised").replace(Contrastive(until=1)),
    ],
    ids=lambda recipe: recipe.name,
)
def test_every_method_resumes_after_ctrl_c_without_redoing_its_epochs(run, tmp_path, monkeypatch, recipe):
    whole = run(tmp_path / "whole", recipe)
    stop_at(monkeypatch, 17, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", recipe)
    stop_at(monkeypatch, 5, interrupt)  # one epoch is left
    resumed = run(tmp_path / "broken", recipe, resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert resumed.model.provenance["stages"] == whole.model.provenance["stages"]


def test_checkpoints_go_by_the_clock(run, tmp_path, monkeypatch):
    stop_at(monkeypatch, 17, interrupt, checkpoint_seconds=3600)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert [file.name for file in (tmp_path / ".checkpoint").iterdir()] == ["run.json"]
    assert run(tmp_path, resume=True).model.provenance["steps"] == 20


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_a_finished_language_model_stage_is_not_run_again(run, tiny, tmp_path, monkeypatch, capsys, family):
    whole = run(tmp_path / "whole", "ulmfit", model=tiny(family))
    stop_at(monkeypatch, 1, interrupt)  # before the classifier's first checkpoint
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "broken", "ulmfit", model=tiny(family))
    stages, _ = spy_on(monkeypatch, fit, "fine_tune_lm"), capsys.readouterr()
    resumed = run(tmp_path / "broken", "ulmfit", model=tiny(family), resume=True)
    assert not stages
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    read = whole.model.provenance["unlabeled_read_by_lm"]
    assert resumed.model.provenance["unlabeled_read_by_lm"] == read > 0
    said = capsys.readouterr().out
    assert f"The language model used {read} of 78 unlabeled rows." in said and "used 0" not in said


def test_resume_refuses_other_data_or_settings_and_a_damaged_checkpoint(run, tmp_path, monkeypatch):
    stop_at(monkeypatch, 7, interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    for change, name in [
        ({"df": make_table(labeled=13)}, "the table"),
        ({"seed": 1}, "seed"),
        ({"method": "pi"}, "the method"),
    ]:
        with pytest.raises(InputError, match=f"changed since the checkpoint: {name}"):
            run(tmp_path, resume=True, **change)
    (tmp_path / ".checkpoint/model.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match=r"damaged\. Start again"):
        run(tmp_path, resume=True)
    assert run(tmp_path).model.provenance["steps"] == 20


def fail(error):
    def stop(*args):
        raise error

    return stop


@pytest.mark.parametrize(
    ("target", "stop", "message"),
    [
        ("os.fsync", fail(OSError(errno.ENOSPC, "No space left on device")), "The disk is full"),
        (
            "fastai_lp.io.replacing.write_json",
            fail(OSError(errno.ENOSPC, "No space left on device")),
            "The disk is full",
        ),
        ("fastai_lp.learner.FusedAdam.step", lambda self: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        ("fastai_lp.learner.FusedAdam.step", fail(torch.OutOfMemoryError("CUDA")), "--max-len"),
        (
            "fastai_lp.learner.FusedAdam.step",
            lambda self: self.param_lists[-1][0].data.fill_(torch.nan),
            "became nan",
        ),
    ],
)
def test_a_failed_run_says_why_and_leaves_the_model_that_was_there(
    run, tiny, tmp_path, monkeypatch, capsys, target, stop, message
):
    run(out := tmp_path / "model", max_steps=4)
    make_table().to_csv(tmp_path / "t.csv")
    before = {file.name: file.read_bytes() for file in out.glob("[!.]*")}
    monkeypatch.setattr(target, stop)
    assert (
        main(["train", str(tmp_path / "t.csv"), "--out", str(out), "--model", tiny(), "--max-steps", "4", "--no-check"])
        == 2
    )
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {file.name: file.read_bytes() for file in out.glob("[!.]*")} == before


def test_with_no_network_the_message_says_so(run, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="first use needs a network"):
        run(None, model="no-such-owner/never-downloaded")


def test_loading_runs_no_code_that_a_folder_names(run, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    run(folder := tmp_path / "model", max_steps=4)
    expected = predict(folder, make_valid())
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name, entries in {
        "encoder.json": {"auto_map": {"AutoConfig": "custom.C", "AutoModel": "custom.M"}},
        "tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["custom.T", "custom.T"]}},
    }.items():
        kernels = dict.fromkeys(["attn_implementation", "_attn_implementation"], "no-such-owner/kernel")
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | entries | kernels))
    pd.testing.assert_frame_equal(predict(load_classifier(folder), make_valid()), expected)
    assert not (tmp_path / "ran").exists()
