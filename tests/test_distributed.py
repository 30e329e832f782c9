"""Two real processes, on loopback with gloo."""

import json
import os
import socket
import subprocess
import sys

import distributed_fits
import torch
from helpers import make_table

from fastai_lp.all import load_classifier, train


def launch(launcher, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", *launcher.format(port=port).split(), *map(str, arguments)]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=env)
    assert result.returncode == 0, result.stderr[-3000:]
    return result


TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"


def test_two_processes_end_where_one_does(tiny, tmp_path):
    alone = distributed_fits.fits(tiny(), tmp_path)
    launch(TORCHRUN, distributed_fits.__file__, tiny(), tmp_path)
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, alone, atol=1e-5, rtol=0)
    assert all(fit["term"].max() > 1e-4 for fit in first.values())


def test_the_command_runs_every_stage_and_one_process_writes(tiny, tmp_path):
    make_table().to_csv(tmp_path / "t.csv", index=False)
    flags = ["--out", tmp_path / "model", "--model", tiny(), "--method", "pi", "--lm", "all", "--max-steps", 24]
    result = launch(TORCHRUN, "-m", "fastai_lp", "train", tmp_path / "t.csv", *flags)
    assert result.stderr.count("Saved the model") == 1
    together = json.loads((tmp_path / "model/report.json").read_text())["provenance"]
    alone = train(tmp_path / "t.csv", "pi", model=tiny(), lm="all", max_steps=24).model.provenance
    assert together["unlabeled_used"] == alone["unlabeled_used"] == 71
    assert load_classifier(tmp_path / "model").dls.c == 3


def test_auto_with_a_time_budget(tiny, tmp_path):
    make_table().to_csv(tmp_path / "t.csv", index=False)
    flags = ["--out", tmp_path / "model", "--model", tiny(), "--minutes", 5, "--max-steps", 12]
    result = launch(TORCHRUN, "-m", "fastai_lp", "train", tmp_path / "t.csv", *flags)
    run = json.loads((tmp_path / "model/report.json").read_text())["provenance"]
    assert result.stderr.count("The student is") == 1 and (run["steps"], run["check"]["rows"]) == (12, 12)
