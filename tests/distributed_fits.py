"""Run by test_distributed.py, alone and under torchrun: the same global batches, with the noise off.

Under torchrun it first runs any commands that it is given, as a launch takes longer than they do.
"""

import gc
import os
import shlex
import sys
from pathlib import Path

import torch
from fastai.text.all import GradientAccumulation, SaveModelCallback
from helpers import make_table, make_valid, weights

from fastai_lp.all import (
    ConsistencyRamp,
    LayerParti,
    SemiSupervisedDataLoaders,
    TemporalEnsembling,
    semi_supervised_learner,
)
from fastai_lp.cli import main


def fits(model, folder):
    results = {}
    for name, labeled, more in [
        ("mixed", 12, []),
        ("all labeled, accumulated", 90, [GradientAccumulation(32), SaveModelCallback(at_end=True)]),
    ]:
        dls = SemiSupervisedDataLoaders.from_df(
            make_table(labeled=labeled),
            valid_df=make_valid(),
            model=model,
            bs=16,
            labeled_frac=0.25,
            epoch_steps=10,
            path=folder,
            device="cpu",
        )
        learn, method = semi_supervised_learner(dls, mixed_precision=False), TemporalEnsembling(30, visits=3)
        if more:  # fastai's callback counts this process's rows
            more[0].n_acc = 2 * dls.n_labeled
        start = weights(learn, slice(1))
        partition = LayerParti(noise=0, dropout=0, unfreeze_at=0.6)
        learn.fit_one_cycle(2, 3e-3, cbs=[partition, method, ConsistencyRamp(0.2), *more])
        assert not weights(learn, slice(1)).equal(start)
        results[name] = {
            "weights": weights(learn),
            "ensemble": method.ensemble,
            "counts": method.counts,
            "term": torch.tensor(learn.fit_log.history.consistency.fillna(0).tolist()),
            "used": torch.tensor(learn.fit_log.unlabeled_used),
            "predictions": learn.get_preds()[0],
        }
    return results


if __name__ == "__main__":
    gc.freeze()  # as in conftest.py
    model, folder, *commands = sys.argv[1:]
    for command in commands:
        assert main(shlex.split(command)) == 0
    torch.save(fits(model, folder), Path(folder) / f"rank{os.environ['RANK']}.pt")
