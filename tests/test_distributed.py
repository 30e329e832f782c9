"""Two real processes, on loopback with gloo."""

import json
import os
import shlex
import socket
import subprocess
import sys

import distributed_fits
import pytest
import torch
from helpers import make_table

from fastai_lp.all import load_classifier, train


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    command = [sys.executable, *launcher.split(), *map(str, arguments)]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, env=env)
    assert result.returncode == 0, result.stderr[-3000:]
    return result


@pytest.mark.slow
def test_two_processes_do_what_one_does(tiny, tmp_path):
    def command(out, flags):
        return f"{shlex.join(['train', str(table), '--out', str(tmp_path / out), '--model', tiny()])} {flags}"

    def provenance(out):
        return json.loads((tmp_path / out / "report.json").read_text())["provenance"]

    make_table().to_csv(table := tmp_path / "t.csv", index=False)
    commands = command("pi", "--method pi --lm all --max-steps 24"), command("auto", "--minutes 5 --max-steps 12")
    said = torchrun(distributed_fits.__file__, tiny(), tmp_path, *commands).stderr

    # The fits end at the same weights.
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, distributed_fits.fits(tiny(), tmp_path), atol=1e-5, rtol=0)
    assert all(fit["term"].max() > 1e-4 for fit in first.values())

    # The command runs every stage, and one process writes.
    assert said.count("Saved the model") == len(commands)
    alone = train(table, "pi", model=tiny(), lm="all", max_steps=24).model.provenance
    assert provenance("pi")["unlabeled_used"] == alone["unlabeled_used"] == 71
    assert load_classifier(tmp_path / "pi").dls.c == 3

    # So does auto, with a time budget.
    run = provenance("auto")
    assert said.count("The student is") == 1 and (run["steps"], run["check"]["rows"]) == (12, 12)
