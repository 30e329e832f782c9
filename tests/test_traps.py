"""The mistakes that make semi-supervised training silently do nothing."""

import warnings

import pytest
import torch
from fastai.text.all import Adam, Callback, GradientAccumulation, accuracy
from helpers import FAMILIES, make_table, make_valid, rates, watch, weights

from fastai_lp.all import (
    VAT,
    ConsistencyRamp,
    LayerParti,
    MeanTeacher,
    PiModel,
    TemporalEnsembling,
    TrainingWarning,
    semi_supervised_learner,
)

each = pytest.mark.parametrize("method", [PiModel, TemporalEnsembling, MeanTeacher, VAT])


def at_once():
    return ConsistencyRamp(0, 0, 0)


def test_a_first_visit_has_no_target_and_is_left_out_of_the_mean(learner):
    method = TemporalEnsembling(visits=3)
    learn = learner()
    steps = watch("after_loss", lambda learn: (learn.consistency_step, method.counts.clone()))
    learn.fit(1, cbs=[LayerParti(), method, at_once(), steps])
    assert steps.seen[0][0].term == 0 and steps.seen[-1][0].term > 0
    assert any(0 < step.counted.sum() < len(step.rows) for step, _ in steps.seen)
    assert all(step.counted.equal(counts[step.rows] > 1) for step, counts in steps.seen)
    assert weights(learn).isfinite().all()


def test_the_pool_is_sized_to_the_budget_and_the_run_says_so(learner, capsys):
    method, learn = TemporalEnsembling(visits=4), learner(make_table(2000))
    learn.fit(2, cbs=[LayerParti(), method, ConsistencyRamp(start=0.5)])
    assert (method.counts > 0).sum() == learn.fit_log.unlabeled_used == 10 * 6 // 4
    assert "used 15 of 1,988 unlabeled rows. Train for more epochs or steps" in capsys.readouterr().out


def test_a_row_drawn_twice_in_a_batch_is_one_visit(learner):
    method = TemporalEnsembling(alpha=0.5)
    learner(make_table(14), labeled_frac=0.25).fit(1, cbs=[LayerParti(), method, at_once()])
    assert method.counts[12:].tolist() == [10, 10]
    torch.testing.assert_close(method.ensemble[12:].sum(1), torch.full((2,), 1 - 0.5**10))


def test_row_ids_survive_accumulation(learner):
    method, rows = TemporalEnsembling(), watch("after_pred", lambda learn: learn.mixed_batches.row_ids[2:].unique())
    learner().fit(1, cbs=[LayerParti(), method, at_once(), GradientAccumulation(6), rows])
    assert method.counts.long().equal(torch.cat(rows.seen).bincount(minlength=90))


@pytest.mark.parametrize("family", FAMILIES)
def test_f_is_bit_identical_until_unfrozen_even_after_training_and_with_train_bn(loaders, family):
    learn = semi_supervised_learner(loaders(family=family), train_bn=True, opt_func=Adam, mixed_precision=False)
    learn.fit(1, 1e-2)
    start = [weights(learn, slice(i, i + 1)) for i in range(3)]
    moved = watch("after_batch", lambda learn: [not weights(learn, slice(i, i + 1)).equal(start[i]) for i in range(3)])
    learn.fit(1, 1e-2, cbs=[LayerParti(unfreeze_at=0.8, unfreeze_over=0), PiModel(), moved])
    assert moved.seen == [[False, False, True]] * 8 + [[False, True, True], [True, True, True]]


def test_unfreezing_keeps_the_optimiser_state_of_u_and_hands_over_its_dropout(learner):
    learn = learner()
    head, groups = learn.model.head[0].weight, learn.model.layer_groups()
    noise = watch("after_pred", lambda learn: [set(rates(group)) for group in groups[:3]])
    learn.fit(2, cbs=[LayerParti(noise=0.5, dropout=0.2, unfreeze_at=0.5, unfreeze_over=0.4), noise])
    assert learn.opt.state[head]["step"] == 20
    assert noise.seen == [[{0.5}, {0.5}, {0.2}]] * 10 + [[{0.5}, {0.2}, {0.2}]] * 4 + [[{0.2}] * 3] * 6


def test_each_fit_and_lr_find_start_with_fresh_targets(learner):
    method = TemporalEnsembling()
    first = watch("before_train", lambda learn: (learn.epoch, float(method.counts.sum())))
    learn = learner(cbs=[LayerParti(), method, at_once(), first])
    learn.fit(1)
    before = weights(learn)
    learn.lr_find(num_it=8, show_plot=False, suggest_funcs=None)
    assert weights(learn).equal(before)
    learn.fit(1)
    assert first.seen == [(0, 0)] * 3 and method.counts.sum() > 0


@each
def test_the_term_is_in_both_losses_before_accumulation_rescales_them(learner, method):
    def read(learn):
        step = learn.consistency_step
        return learn.loss.item(), learn.loss_grad.item(), float(step.supervised + step.weight * step.term)

    losses = watch("after_loss", read)
    learner().fit(1, cbs=[LayerParti(), method(1000), at_once(), GradientAccumulation(8), losses])
    for logged, backpropagated, expected in losses.seen:
        assert (logged, backpropagated) == pytest.approx((expected, expected / 4))


@pytest.mark.parametrize("family", ["llama", "modernbert", "lstm"])
def test_dropout_kept_as_a_float_is_set_and_restored(learner, family):
    learn = learner(family=family)
    layer = learn.model.layer_groups()[1][0]
    owner, name = {
        "llama": lambda: (layer.self_attn, "attention_dropout"),
        "modernbert": lambda: (layer.attn, "attention_dropout"),
        "lstm": lambda: (layer, "weight_p"),
    }[family]()
    before, during = getattr(owner, name), watch("after_pred", lambda learn: getattr(owner, name))
    learn.fit(1, cbs=[LayerParti(noise=0.45), PiModel(), during])
    assert (during.seen[0], getattr(owner, name)) == (0.45, before)
    assert learn.fit_log.history.consistency[6] > 0


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("attached", [False, True])
def test_a_failed_fit_leaves_the_model_as_it_was(learner, error, attached):
    def fail(cb):
        raise error("stop")

    cbs = [LayerParti(noise=0.5), TemporalEnsembling()]
    learn = learner(cbs=cbs if attached else None)
    before, n_cbs = rates([learn.model]), len(learn.cbs)
    with pytest.raises(error):
        learn.fit(1, cbs=[Callback(after_pred=fail), *([] if attached else cbs)])
    assert rates([learn.model]) == before and len(learn.cbs) == n_cbs
    assert all(p.requires_grad for p in learn.model.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_validation_and_prediction_are_noise_free(learner, family):
    learn = learner(
        family=family, valid_df=make_valid(), cbs=[LayerParti(noise=0.5, unfreeze_at=None), PiModel()], epoch_steps=3
    )
    learn.fit(1)
    assert learn.recorder.values[-1][1] == learn.validate()[0]
    assert learn.get_preds()[0].equal(learn.get_preds()[0])


@each
def test_with_every_row_labeled_the_term_covers_the_labeled_rows(learner, method):
    learn, rows = learner(make_table(24, 24)), watch("after_loss", lambda learn: len(learn.consistency_step.rows))
    learn.fit(1, cbs=[LayerParti(), method(), at_once(), rows])
    assert rows.seen == [8] * 10 and learn.fit_log.history.consistency.iloc[-1] > 0


@each
def test_metrics_and_other_callbacks_never_see_an_unlabeled_row(learner, method):
    def strict(pred, target):
        assert len(pred) == len(target) > 0 and target.min() >= 0
        return accuracy(pred, target)

    learn = learner(metrics=strict, valid_df=make_table(30, 9, seed=1), bs=2, labeled_frac=0.01)
    learn.recorder.train_metrics = True
    sizes = watch("after_loss", lambda learn: (len(learn.xb[0]), len(learn.pred), len(learn.y)))
    learn.fit(1, cbs=[LayerParti(), method(), at_once(), sizes])
    assert set(sizes.seen) == {(1, 1, 1)}
    assert torch.tensor(learn.recorder.values[-1]).isfinite().all()
    assert len(learn.get_preds(ds_idx=0)[1]) == 12


@each
@pytest.mark.parametrize("family", FAMILIES)
def test_unlabeled_rows_alone_give_u_a_gradient(learner, method, family):
    learn = learner(family=family, epoch_steps=3)
    learn.loss_func = lambda pred, target: 0 * pred.sum()
    layer = learn.splitter(learn.model)[2]
    norms = watch("before_step", lambda learn: sum(p.grad.abs().sum() for p in layer))
    learn.fit(1, cbs=[LayerParti(), method(), at_once(), norms])
    assert norms.seen[-1] > 0


@each
def test_unlabeled_texts_change_the_result_and_their_hidden_labels_cannot(learner, method):
    def result(extra):
        learn = learner(make_table(12), unlabeled_df=extra)
        learn.fit(1, cbs=[LayerParti(), method()])
        return weights(learn)

    extra = make_valid()
    usual = result(extra)
    assert usual.equal(result(extra.assign(label="metal")))
    assert not usual.equal(result(extra.assign(text=extra.text + " lake")))


def test_without_a_method_or_before_its_ramp_unlabeled_rows_are_not_run(learner):
    learn, sizes = learner(), []
    learn.model.register_forward_pre_hook(
        lambda model, inputs: sizes.append(len(inputs[0])) if model.training else None
    )
    learn.fit(1, cbs=LayerParti())
    learn.fit(1, cbs=[LayerParti(), PiModel(), ConsistencyRamp(start=0.5)])
    assert sizes == [2] * 15 + [2 + 6 + 6] * 5


def test_a_class_that_vanishes_is_named(learner):
    learn = learner(make_table(200, 60), bs=16, epoch_steps=60)
    learn.model.head[0].bias.data[1] = -50
    with pytest.warns(TrainingWarning, match="None of the last 275 predictions is 'metal'"):
        learn.fit_one_cycle(2, 5e-3, cbs=[LayerParti(noise=0.1), PiModel()])


def test_collapse_is_detected(learner):
    learn = learner()
    learn.model.head[0].bias.data[1] = 50
    with pytest.warns(TrainingWarning, match="collapsed: 100% of the last 120 are 'metal'"):
        learn.fit(2, cbs=[LayerParti(), PiModel(), at_once()])


@pytest.mark.parametrize(
    ("cbs", "change", "cause"),
    [
        (lambda: [LayerParti(), PiModel(0)], {}, "weight was 0"),
        (lambda: [LayerParti(noise=0, dropout=0), PiModel()], {}, "noise above 0"),
        (lambda: [LayerParti(), TemporalEnsembling()], {"epoch_steps": 2}, "more steps"),
        (lambda: [LayerParti(), PiModel()], {"labeled_frac": 1}, "Lower labeled_frac"),
    ],
)
def test_no_effect_is_reported_with_its_cause(learner, cbs, change, cause):
    with pytest.warns(TrainingWarning, match=f"no effect.*{cause}"):
        learner(**change).fit(1, cbs=cbs())


@each
def test_a_sound_run_learns_and_gives_no_warning(learner, method):
    learn = learner(make_table(200, 60), valid_df=make_valid(), metrics=accuracy, bs=16, epoch_steps=40)
    with warnings.catch_warnings(action="error", category=UserWarning):
        learn.fit_one_cycle(2, 5e-3, cbs=[LayerParti(noise=0.1), method()])
    assert learn.recorder.values[-1][2] > 0.85


@each
def test_one_seed_gives_the_same_predictions_twice(loaders, method):
    def predictions(seed):
        torch.seed()  # whatever ran before
        learn = semi_supervised_learner(loaders(valid_df=make_valid(), seed=seed, epoch_steps=4))
        learn.fit_one_cycle(2, cbs=[LayerParti(), method()])
        return learn.get_preds()[0]

    first = predictions(1)
    assert first.equal(predictions(1))
    assert not first.equal(predictions(2))
