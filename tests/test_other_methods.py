"""The mean teacher, VAT, SWA, FGE and the contrastive start."""

import pandas as pd
import pytest
import torch
from helpers import FAMILIES, make_valid, watch, weights

from fastai_lp.all import (
    FGE,
    SWA,
    VAT,
    ConsistencyRamp,
    Contrastive,
    InputError,
    LayerParti,
    MeanTeacher,
    PiModel,
    TriangularSchedule,
    export_onnx,
    load_classifier,
    predict,
    save_classifier,
)
from fastai_lp.callback.inspection import evaluating


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_the_teacher_is_the_moving_average_and_forgets_its_start(learner, family):
    learn, method = learner(family=family), MeanTeacher(decay=0.75)
    learn.fit(1)
    expected, head = (
        learn.model.head[0].weight.detach().clone(),
        watch("after_step", lambda learn: learn.model.head[0].weight.detach().clone()),
    )
    learn.fit(1, 1e-2, cbs=[method, head])
    for student in head.seen:
        expected = 0.75 * expected + 0.25 * student
    torch.testing.assert_close(method.teacher.head[0].weight, expected)
    learn.fit(1, 1e-2, cbs=[default := MeanTeacher(), head])
    assert (default.teacher.head[0].weight - head.seen[-1]).norm() < (expected - head.seen[-1]).norm() / 3


@pytest.mark.parametrize("family", FAMILIES)
def test_vat_spares_padding_and_finds_a_worse_direction_than_chance(learner, family):
    method = VAT(epsilon=0.02)

    def moved(learn, shifts, clean):
        with torch.no_grad(), evaluating(learn.model):
            return (method._shifted(method.covered_inputs(), lambda _: shifts.pop(0)) - clean).square().sum()

    def read(learn):
        clean, [shift] = method._search(inputs := method.covered_inputs())
        unread = len(shift) * (family == "gpt2")  # its head never sees a row's closing token
        assert (shift.abs().sum(-1) > 0).sum() == inputs[1].sum() - unread
        chance = torch.randn_like(shift) * (shift != 0)
        chance *= shift.norm(dim=(1, 2), keepdim=True) / chance.norm(dim=(1, 2), keepdim=True)
        return moved(learn, [shift], clean) / moved(learn, [chance], clean)

    ratios = watch("after_loss", read)
    learner(family=family, epoch_steps=3).fit(1, cbs=[method, ConsistencyRamp(0, 0, 0), ratios])
    assert min(ratios.seen) > 3


def test_swa_ends_on_the_mean_at_a_steady_rate(learner):
    learn, steps = learner(), watch("after_step", lambda learn: (weights(learn), learn.opt.hypers[-1]["lr"]))
    learn.fit_one_cycle(2, 1e-2, cbs=[LayerParti(), PiModel(), SWA(start=0.7), steps])
    tail, rates = zip(*steps.seen[14:], strict=True)
    torch.testing.assert_close(weights(learn), torch.stack(tail).mean(0))
    assert len(set(rates)) == 1 and rates[0] < steps.seen[13][1]


@pytest.mark.slow
def test_fge_keeps_the_bottom_of_each_cycle_and_the_ensemble_travels(learner, tmp_path):
    learn = learner()
    steps = watch("after_step", lambda learn: (learn.model.head[0].weight.detach().clone(), learn.opt.hypers[-1]["lr"]))
    learn.fit(2, 1e-2, cbs=[LayerParti(), TriangularSchedule(), FGE(start=0.4), steps])
    heads, rates = zip(*steps.seen, strict=True)
    assert rates[8:12] == pytest.approx(rates[16:]) and rates[8] > 3 * rates[11]
    assert all(kept.head[0].weight.equal(heads[i]) for kept, i in zip(learn.model.snapshots, (11, 15), strict=True))
    found = predict(learn, make_valid())
    pd.testing.assert_frame_equal(predict(load_classifier(save_classifier(learn, tmp_path / "m")), make_valid()), found)
    pd.testing.assert_frame_equal(predict(export_onnx(tmp_path / "m"), make_valid()), found, atol=1e-4)
    learn.lr_find(num_it=3, show_plot=False, suggest_funcs=None)
    pd.testing.assert_frame_equal(predict(learn, make_valid()), found)
    learn.model.forget_calibration()
    assert not predict(learn, make_valid()).confidence.equals(found.confidence)
    with pytest.raises(InputError, match="keep one"):
        learn.fit(1, cbs=[SWA(), FGE()])


@pytest.mark.parametrize("head", ["linear", "concat"])
def test_pairs_pull_each_class_together(learner, head):
    def gap(learn):
        rows = learn.dls.train_ds
        ids, mask, segments = rows.inputs(list(range(12)))
        with torch.no_grad(), evaluating(learn.model):
            vectors = torch.nn.functional.normalize(learn.model.pool(learn.model.backbone(ids, mask, segments), mask))
        alike, same = vectors @ vectors.T, torch.tensor(rows.labels[:12, None] == rows.labels[:12])
        return alike[same].mean() - alike[~same].mean()

    learn = learner(head=head)
    assert gap(learn) < 0.3
    learn.fit(8, 3e-3, cbs=[Contrastive(until=1)])
    assert gap(learn) > 0.7


def test_the_head_moves_no_layer_until_the_pairs_end(learner):
    def reaches_layers(learn):
        loss, layers = learn.loss_func(learn.pred, learn.y), list(learn.model.backbone.parameters())
        grads = torch.autograd.grad(loss, layers, retain_graph=True, materialize_grads=True)
        return any(grad.any() for grad in grads)

    learn, method, reached = learner(), MeanTeacher(), watch("after_loss", reaches_layers)
    learn.fit(1, cbs=[Contrastive(until=0.45), method, ConsistencyRamp(start=0.45), reached])
    assert reached.seen == [False] * 5 + [True] * 5
    assert not learn.model.head._forward_pre_hooks and not method.teacher.head._forward_pre_hooks
