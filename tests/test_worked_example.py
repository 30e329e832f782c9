"""The losses and targets, against figures worked out with pencil arithmetic.

The model is scripted: it returns given probabilities for one labeled row and two unlabeled ones.
"""

import math

import pytest
import torch
from fastai.learner import Learner
from helpers import make_table, watch

from fastai_lp.all import ConsistencyRamp, FitLog, PiModel, TemporalEnsembling, TriangularSchedule
from fastai_lp.learner import OptionalValidation, TextBatches

EVEN = [0.5, 0.5]  # the labeled row: its cross-entropy is log 2, whichever its class


class Scripted(torch.nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.unused = iter(steps), torch.nn.Parameter(torch.zeros(1))

    def forward(self, ids, mask, segments):
        step = {row: iter(passes) for row, passes in next(self.steps).items()}
        rows = [self.rows[token] for token in ids[:, 1].tolist()]
        self.logits = torch.tensor([next(step[row]) if row in step else EVEN for row in rows]).log().requires_grad_()
        return self.logits


def run(loaders, steps, method):
    df = make_table(4, 2).assign(text=["apple", "iron", "lake", "sea"])
    dls = loaders(df, bs=3, labeled_frac=1 / 3, epoch_steps=len(steps))
    model = Scripted(steps)
    model.rows = {int(dls.train_ds.inputs([row])[0][0, 1]): row for row in range(4)}
    learn = Learner(dls, model, torch.nn.CrossEntropyLoss(), cbs=[TextBatches(), OptionalValidation(), FitLog()])
    losses = watch("after_loss", lambda learn: (learn.loss.item(), learn.loss_grad.item()))
    learn.fit(1, cbs=[method, ConsistencyRamp(0, 0, 0), losses])
    assert all(logged == backpropagated for logged, backpropagated in losses.seen)
    return learn, [logged for logged, _ in losses.seen]


def test_pi_model(loaders):
    learn, losses = run(loaders, [{2: [[0.9, 0.1], [0.7, 0.3]], 3: [[0.2, 0.8], [0.6, 0.4]]}], PiModel(10))
    # The differences are 0.2 and 0.4 in each class: (0.04 + 0.16) / 2 = 0.1.
    assert losses == pytest.approx([math.log(2) + 10 * 0.1])
    assert learn.fit_log.history.iloc[0].tolist() == pytest.approx([math.log(2), 0.1, 10])
    # By a pass's first logit: w × difference × p(1 − p). Neither pass is held fixed.
    gradients = sorted(learn.model.logits.grad[1:, 0].tolist())
    assert gradients == pytest.approx(sorted([2 * 0.09, -2 * 0.21, -4 * 0.16, 4 * 0.24]), abs=1e-5)


def test_temporal_ensembling(loaders):
    steps = [
        {2: [[0.9, 0.1]], 3: [[0.2, 0.8]]},
        {2: [[0.5, 0.5]], 3: [[0.4, 0.6]]},
        {2: [[0.75, 0.25]], 3: [[0.125, 0.875]]},
    ]
    method = TemporalEnsembling(10, alpha=0.6)
    _, losses = run(loaders, steps, method)
    # Step 1: no targets. Step 2: they are step 1's outputs, so (0.4² + 0.2²) / 2 = 0.1.
    # Step 3: Z = 0.6 × 0.36 + 0.4 × 0.5 = 0.416 and 0.6 × 0.08 + 0.4 × 0.4 = 0.208. Over 1 − 0.36, the
    # targets are 0.65 and 0.325, so (0.1² + 0.2²) / 2 = 0.025.
    assert losses == pytest.approx([math.log(2) + 10 * term for term in (0, 0.1, 0.025)])
    assert method.ensemble[:, 0].tolist() == pytest.approx([0, 0, 0.5496, 0.1748])
    assert method.counts.tolist() == [0, 0, 3, 3]


def test_sharpened_targets(loaders):
    steps = [{2: [[0.75, 0.25]], 3: [[0.5, 0.5]]}, {2: [[0.7, 0.3]], 3: [[0.5, 0.5]]}]
    _, losses = run(loaders, steps, TemporalEnsembling(10, temperature=0.5))
    # Squared and normalised, 0.75 : 0.25 is 0.9 : 0.1, and an even target stays even: (0.2² + 0) / 2 = 0.02.
    assert losses == pytest.approx([math.log(2), math.log(2) + 10 * 0.02])


def test_the_papers_ramp_and_the_delayed_one():
    paper, late = ConsistencyRamp(0, 0.25, 0.15), ConsistencyRamp(0.5, 0.1, 0.15)
    expected = [0.006738, 0.286505, 1, 1, 0.043937, 0.0000037]
    assert [paper.at(x) for x in (0, 0.125, 0.25, 0.85, 0.925, 1)] == pytest.approx(expected, abs=1e-6)
    assert [late.at(x) for x in (0.49, 0.55, 0.7)] == pytest.approx([0, 0.286505, 1], abs=1e-6)


@pytest.mark.parametrize("fit", ["fit", "fit_one_cycle"])
def test_triangular_rates_peak_at_the_given_ones(learner, fit):
    seen = watch("before_step", lambda learn: (learn.opt.hypers[0]["lr"], learn.opt.hypers[-1]["lr"]))
    getattr(learner(epoch_steps=20), fit)(1, slice(1e-5, 1e-3), cbs=[TriangularSchedule(), seen])
    for step, share in {0: 1 / 32, 1: 33 / 64, 2: 1, 11: 33 / 64}.items():
        assert seen.seen[step] == pytest.approx((1e-5 * share, 1e-3 * share))


def test_triangular_rates_stay_positive_in_a_very_short_fit(learner):
    learn = learner(epoch_steps=3)
    learn.fit(1, 1e-3, cbs=TriangularSchedule())
    assert all(0 < lr <= 1e-3 for lr in learn.recorder.lrs) and len(learn.recorder.lrs) == 3
