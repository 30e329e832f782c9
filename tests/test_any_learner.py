"""Our callbacks on other people's learners, beside fastai's own freezing, fits and callbacks."""

import math

import numpy as np
import pytest
import stock
import torch
from fastai.callback.data import WeightedDL
from fastai.callback.mixup import MixUp
from fastai.text.all import (
    DataLoaders,
    EarlyStoppingCallback,
    GradientAccumulation,
    Learner,
    MSELossFlat,
    SaveModelCallback,
    accuracy,
    load_learner,
    set_seed,
)
from helpers import rates, watch, weights
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fastai_lp.all import (
    FGE,
    SWA,
    VAT,
    ConsistencyRamp,
    GradualUnfreezing,
    InputError,
    LayerParti,
    MeanTeacher,
    PiModel,
    TemporalEnsembling,
    TrainingWarning,
    TriangularSchedule,
    add_unlabeled,
)
from fastai_lp.callback.inspection import evaluating

pytestmark = pytest.mark.filterwarnings("ignore:load_learner")
LEARNERS = [stock.text, stock.plain, stock.several_labels, stock.vision, stock.tabular, stock.blurr, stock.ours]
every_learner = pytest.mark.parametrize("kind", LEARNERS)


@pytest.fixture
def make(tmp_path, tiny):
    def made(kind=stock.plain, steps=6, **options):
        learn, items, item = stock.seeded(kind, tmp_path, tiny, **options)
        return add_unlabeled(learn, items, epoch_steps=steps), item

    return made


def at_once():
    return ConsistencyRamp(0, 0, 0)


def assert_exports(learn, item):
    learn.export()
    probs = stock.predicted(learn, item)
    torch.testing.assert_close(stock.predicted(load_learner(learn.path / "export.pkl"), item), probs)
    assert probs.isfinite().all()


@every_learner
@pytest.mark.parametrize("method", [PiModel, TemporalEnsembling, MeanTeacher, VAT])
def test_each_method_on_each_learner(make, kind, method):
    def gradient_of_term(learn):
        term = learn.loss_grad - alone.seen[-1]
        head = learn.opt.param_lists[-1]
        return sum(g.abs().sum() for g in torch.autograd.grad(term, list(head), retain_graph=True))

    learn, item = make(kind)
    learn.freeze_to(1)
    frozen, head = weights(learn, slice(1)), weights(learn, slice(-1, None))
    alone, gradients = (
        watch("after_loss", lambda learn: learn.loss_grad, order=1.5),
        watch("after_loss", gradient_of_term),
    )
    learn.add_cbs([LayerParti(), method()])  # so that the export holds them too
    learn.fit_one_cycle(1, slice(1e-2), cbs=[at_once(), alone, gradients])
    assert gradients.seen[-1] > 0 and learn.fit_log.unlabeled_used > 0
    assert weights(learn, slice(1)).equal(frozen) and not weights(learn, slice(-1, None)).equal(head)
    assert_exports(learn, item)

    def losses(*cbs):
        learn, _ = make(kind, steps=3)
        learn.fit_one_cycle(1, 1e-2, cbs=[*cbs, seen := watch("after_loss", lambda learn: learn.loss_grad.item())])
        return seen.seen

    with pytest.warns(TrainingWarning, match="weight was 0"):
        assert losses(method(weight=0), at_once()) == losses()


@every_learner
@pytest.mark.parametrize("tail", [SWA, FGE])
def test_averaging_and_the_schedule_on_each_learner(make, kind, tail):
    learn, item = make(kind, steps=10)
    learn.freeze_to(1)
    frozen = weights(learn, slice(1))
    learn.fit(1, 1e-2, cbs=[LayerParti(), TriangularSchedule(), tail(start=0.4)])
    of_last_weights = learn.recorder.values[-1][1]
    assert learn.validate()[0] != of_last_weights
    assert weights(learn, slice(1)).equal(frozen)
    assert_exports(learn, item)


@pytest.mark.parametrize("kind", [stock.text, stock.plain, stock.vision, stock.tabular, stock.blurr])
def test_the_labeled_batch_has_the_loss_that_it_has_with_no_unlabeled_row(make, kind):
    def first_loss(*cbs):
        learn, _ = make(kind, steps=1)
        seen = watch("after_loss", lambda learn: (learn.loss_grad.item(), len(learn.pred)), order=1.5)
        learn.fit(1, cbs=[*cbs, seen])
        return seen.seen

    assert first_loss(PiModel(100), at_once()) == first_loss()


@every_learner
@pytest.mark.parametrize("freezer", [LayerParti, GradualUnfreezing])
def test_what_the_user_froze_stays_frozen_and_is_as_it_was_afterwards(make, kind, freezer):
    learn, _ = make(kind, steps=3)
    learn.fit(1, 1e-2)  # leaves gradients and momentum behind
    learn.freeze_to(n := max(1, len(learn.opt.param_lists) - 2))
    flags, frozen = [p.requires_grad for p in learn.model.parameters()], weights(learn, slice(n))
    learn.fit_one_cycle(3, 1e-2, cbs=[freezer(), PiModel()])
    assert weights(learn, slice(n)).equal(frozen)
    assert [p.requires_grad for p in learn.model.parameters()] == flags and learn.opt.frozen_idx == n


def test_what_the_user_froze_belongs_to_f_and_only_the_rest_is_released(make):
    learn, _ = make(steps=10)
    learn.model[0].requires_grad_(False)
    state = watch(
        "after_pred", lambda learn: [(layer[0].weight.requires_grad, layer[3].p) for layer in learn.model[:3]]
    )
    learn.fit(1, cbs=[LayerParti(noise=0.4, unfreeze_at=0.5), state])
    assert state.seen[0] == [(False, 0.4), (False, 0.4), (True, 0.1)]
    assert state.seen[-1] == [(False, 0.4), (True, 0.1), (True, 0.1)]


@pytest.mark.parametrize("kind", [stock.plain, stock.ours])
def test_fine_tune_first_trains_the_head_alone(make, kind):
    learn, _ = make(kind)
    body = weights(learn, slice(-1))
    unmoved = watch("after_train", lambda learn: weights(learn, slice(-1)).equal(body))
    learn.fine_tune(1, cbs=[LayerParti(), TemporalEnsembling(visits=2), unmoved])
    assert unmoved.seen == [True, False] and learn.fit_log.unlabeled_used > 0


def test_batch_norm_in_f_keeps_its_statistics_until_it_is_released(make):
    learn, _ = make(steps=10)
    counts = watch("after_batch", lambda learn: [int(layer[1].num_batches_tracked) for layer in learn.model[:3]])
    learn.fit(1, cbs=[LayerParti(unfreeze_at=0.8, unfreeze_over=0), VAT(), at_once(), counts])
    assert counts.seen[7] == [0, 0, 16] and counts.seen[9] == [2, 4, 20]


def test_each_dropout_of_fastais_text_model_goes_with_the_layer_that_it_follows(make):
    learn, _ = make(stock.text)
    lstm = learn.model[0].module
    in_f, in_u = (
        [lstm.encoder_dp, lstm.input_dp, lstm.rnns[0], lstm.hidden_dps[0]],
        [*lstm.rnns[1:], lstm.hidden_dps[1]],
    )
    before, seen = rates([learn.model]), watch("after_pred", lambda _: (set(rates(in_f)), max(rates(in_u))))
    learn.fit(1, cbs=[LayerParti(noise=0.45, dropout=0), seen])
    assert seen.seen[0] == ({0.45}, pytest.approx(0)) and rates([learn.model]) == before


def test_an_f_with_no_dropout_gets_noise_on_its_output(make):
    def is_noisy(learn):
        with torch.no_grad():
            return not learn.model[0](learn.xb[0]).equal(learn.model[0](learn.xb[0]))

    learn, _ = make(stock.vision, steps=10)
    learn.fit(1, cbs=[LayerParti(), seen := watch("after_pred", is_noisy)])
    assert seen.seen == [True] * 8 + [False] * 2
    assert not any(module._forward_hooks for module in learn.model.modules())


@pytest.mark.parametrize(("kind", "n_groups"), [(stock.blurr, 2), (stock.blurr_as_it_comes, 1), (stock.text, 2)])
def test_by_default_f_leaves_most_of_the_layers_to_train(make, kind, n_groups):
    learn, _ = make(kind, steps=1)
    learn.fit(1, cbs=[LayerParti(), seen := watch("after_pred", lambda learn: learn.opt.frozen_idx)])
    assert seen.seen == [n_groups]


@pytest.mark.parametrize("stage", ["after_item", "after_batch"])
def test_each_pass_draws_the_augmentation_anew(make, stage):
    learn, _ = make(stock.vision, steps=2)
    other = learn.dls.train.after_batch if stage == "after_item" else learn.dls.train.after_item
    other.fs = [step for step in other.fs if not type(step).__name__.startswith("Random")]
    views = watch("after_pred", lambda learn: [learn.mixed_batches.covered_inputs()[0] for _ in range(2)])
    learn.fit(1, cbs=views)
    assert all(first.shape == second.shape and not first.equal(second) for first, second in views.seen)


@pytest.mark.parametrize("workers", [0, 2])
def test_row_ids_name_the_rows_of_each_pass(tmp_path, workers):
    def read(learn):
        batches = learn.mixed_batches
        views = [batches.covered_inputs()[0] for _ in range(2)] if learn.iter != 1 else []  # a step may ask for none
        return [torch.cat([learn.xb[0], view]).equal(points[batches.row_ids]) for view in views]

    learn, items, _ = stock.seeded(stock.plain, tmp_path)
    points = torch.stack([row[0] for row in [*learn.dls.train_ds, *items]])
    learn.dls.train.fake_l.num_workers = workers
    add_unlabeled(learn, items, epoch_steps=4).fit(1, cbs=(seen := watch("after_pred", read)))
    assert seen.seen == [[True, True], [], [True, True], [True, True]]


def test_long_texts_are_read_as_fastai_reads_them(make, tmp_path):
    def read(learn):
        batches = learn.mixed_batches
        rows = batches.row_ids[batches.covered].numpy()
        with evaluating(learn.model), torch.no_grad():
            drawn = learn.model(*batches.covered_inputs())[0].softmax(1)
        return rows - 24, drawn, batches.clean_logits(rows[::-1].copy()).flip(0).softmax(1)

    learn, items, _ = stock.seeded(stock.text, tmp_path, repeats=4)  # several chunks of padding
    add_unlabeled(learn, items, epoch_steps=1)
    learn.fit(1, 0, cbs=(seen := watch("before_step", read)))
    [(places, drawn, clean)] = seen.seen
    expected = learn.get_preds(dl=learn.dls.test_dl(items[places].tolist()))[0]
    torch.testing.assert_close((drawn, clean), (expected, expected))


@pytest.mark.parametrize("kind", [stock.plain, stock.several_labels, stock.vision])
@pytest.mark.parametrize("method", [PiModel, TemporalEnsembling, MeanTeacher])
def test_pseudo_labels(make, kind, method):
    learn, _ = make(kind)
    learn.fit(1, cbs=[method(pseudo_labels=True), at_once()])
    assert (learn.fit_log.history.consistency > 0).all()


def test_bare_callbacks_have_the_papers_values_and_on_texts_those_for_a_pretrained_encoder(make):
    def weights_of_term(kind):
        learn, _ = make(kind, steps=8)
        learn.fit(1, cbs=PiModel())
        return learn.fit_log.history.weight.tolist()

    for kind in (stock.plain, stock.vision, stock.tabular):
        assert weights_of_term(kind)[:3] == pytest.approx([5 * math.exp(-5), 5 * math.exp(-1.25), 5])
    for kind in (stock.text, stock.blurr, stock.ours):
        assert weights_of_term(kind)[:6] == pytest.approx([0, 0, 0, 0, 0.075 * math.exp(-5), 0.075])


def test_a_lone_logit_is_a_yes_or_a_no():
    rows = [(point, torch.tensor([float(label == "metal")])) for point, label in stock.make_points(30)]
    dls = DataLoaders.from_dsets(rows[:24], rows[24:], **stock.LOADING)
    learn = Learner(dls, nn.Sequential(nn.Dropout(), nn.Linear(3, 1)), loss_func=nn.BCEWithLogitsLoss())
    add_unlabeled(learn, torch.randn(20, 3), epoch_steps=3).fit(1, cbs=PiModel())
    assert (learn.fit_log.history.consistency > 0).all()


@pytest.mark.parametrize("kind", [stock.plain, stock.text])
def test_with_no_items_the_term_covers_the_labeled_rows(tmp_path, kind):
    learn = add_unlabeled(stock.seeded(kind, tmp_path).learn, [], epoch_steps=8)
    learn.fit(1, cbs=[method := TemporalEnsembling(), at_once()])
    assert method.counts.sum() >= 46 and learn.fit_log.history.consistency.iloc[-1] > 0


@given(st.integers(0, 99), st.booleans(), st.sampled_from([None, 0.25, 0.75]))
def test_a_step_has_the_learners_own_batch_and_the_share_asked_for(seed, balanced, labeled_frac):
    learn, items, _ = stock.seeded(stock.plain, ".")
    add_unlabeled(learn, items, labeled_frac=labeled_frac, balanced=balanced, seed=seed)
    rows = np.array(learn.mixed_batches.sampler.next_epoch())
    assert (
        rows.shape == (50, round(6 / (labeled_frac or 0.5))) and (rows[:, :6] < 24).all() and (rows[:, 6:] >= 24).all()
    )
    assert not balanced or (np.sort(rows[:, :6] % 3) == [0, 0, 1, 1, 2, 2]).all()


def test_set_seed_governs_a_fit_and_a_second_call_replaces_the_items(tmp_path):
    def result(seed, *earlier):
        learn, items, _ = stock.seeded(stock.plain, tmp_path)
        for each in earlier:
            add_unlabeled(learn, each)
        set_seed(seed)
        add_unlabeled(learn, items, epoch_steps=4).fit(1, cbs=PiModel())
        return weights(learn)

    assert result(1).equal(result(1, [(torch.ones(3),)] * 9)) and not result(1).equal(result(2))


def test_on_our_learner_items_join_the_tables_own_unlabeled_rows(learner):
    learn = learner()
    before = learn.dls
    for _ in range(2):
        add_unlabeled(learn, stock.UNLABELED.text)
    assert (len(before.sampler.unlabeled), len(learn.dls.sampler.unlabeled)) == (78, 78 + 40)
    assert (learn.dls.bs, learn.dls.n_labeled, len(learn.dls.train)) == (8, 2, 10)


@pytest.mark.parametrize("kind", [stock.text, stock.vision])
def test_lr_find_leaves_the_learner_as_it_was(make, kind):
    learn, _ = make(kind, cbs=[LayerParti(), TemporalEnsembling()])
    before = weights(learn), rates([learn.model])
    learn.lr_find(num_it=8, stop_div=False, show_plot=False, suggest_funcs=None)
    assert len(learn.recorder.lrs) >= 8 and weights(learn).equal(before[0]) and rates([learn.model]) == before[1]


@pytest.mark.parametrize("precision", [Learner.to_fp16, Learner.to_bf16])
@pytest.mark.filterwarnings("ignore:.*CUDA")
def test_accumulation_counts_labeled_rows_and_scales_the_term_too(make, precision):
    learn = precision(make()[0])
    steps, losses = watch("after_step", id), watch("after_loss", lambda learn: float(learn.loss_grad / learn.loss))
    learn.fit(1, cbs=[PiModel(100), at_once(), GradientAccumulation(18), steps, losses])
    assert len(steps.seen) == 2 and losses.seen == pytest.approx([1 / 3] * 6)


def test_the_trackers_follow_a_metric_or_the_term(make):
    learn, _ = make(metrics=accuracy)
    trackers = [EarlyStoppingCallback("cons_loss", min_delta=9), SaveModelCallback(min_delta=9)]
    learn.fit(6, 1e-2, cbs=[LayerParti(), PiModel(), *trackers])
    assert len(learn.recorder.values) == 2
    assert learn.recorder.values[0][1] == pytest.approx(learn.validate()[0])


def test_fge_predicts_with_the_snapshots_that_it_reached_until_the_next_fit(make):
    def last_model_alone():
        with evaluating(learn.model), torch.no_grad():
            return learn.model(item[0][None]).softmax(1)[0]

    learn, item = make(steps=4)
    learn.fit(3, 1e-2, cbs=[FGE(start=0), EarlyStoppingCallback(min_delta=9)])  # stops before the third cycle
    others = torch.stack([model(item[0][None]).softmax(1)[0] for model in learn.ensemble._models])
    torch.testing.assert_close(stock.predicted(learn, item), (others.sum(0) + last_model_alone()) / 3)
    learn.fit(3, 1e-2, cbs=[FGE(start=0.5), EarlyStoppingCallback(min_delta=9)])  # and here, after the first
    assert len(learn.ensemble._models) == 1
    learn.fit(1)
    torch.testing.assert_close(stock.predicted(learn, item), last_model_alone())


def test_mixup_works_where_fastais_does_and_is_refused_on_token_ids(make):
    learn, _ = make(stock.vision)
    learn.fit(1, cbs=[MixUp(), PiModel()])
    assert (learn.fit_log.history.consistency > 0).all()
    for kind in (stock.ours, stock.text):
        with pytest.raises(InputError, match="MixUp blends inputs"):
            make(kind)[0].fit(1, cbs=MixUp())


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(label_smoothing=0.1), nn.functional.cross_entropy], ids=type)
def test_our_learner_predicts_a_class_with_a_plain_torch_loss(make, loss):
    learn, item = make(stock.ours, loss_func=loss)
    learn.fit(1, cbs=PiModel())
    label, index, probs = learn.predict(item)
    assert label == stock.CLASSES[index] and probs.sum() == pytest.approx(1)
    logits, targets, losses = learn.get_preds(with_loss=True, act=lambda logits: logits)
    torch.testing.assert_close(losses.mean(), loss(logits, targets))


@pytest.mark.parametrize("kind", [stock.text, stock.blurr])
def test_an_export_carries_no_unlabeled_text_and_trains_on_once_it_has_rows(make, tmp_path, tiny, kind):
    learn, _ = make(kind)
    learn.add_cb(TemporalEnsembling()).fit(1)
    learn.export()
    assert not any(text.encode() in (tmp_path / "export.pkl").read_bytes() for text in stock.UNLABELED.text)
    loaded = load_learner(tmp_path / "export.pkl")
    loaded.dls = learn.dls
    with pytest.raises(InputError, match="Call add_unlabeled"):
        loaded.fit(1)
    add_unlabeled(loaded, stock.UNLABELED.text, epoch_steps=6).fit(1)
    assert loaded.fit_log.unlabeled_used > 0


def test_what_cannot_work_is_refused_with_its_cause(tmp_path):
    def refused(cause, items=None, cbs=None, train=None, **options):
        learn, usual, _ = stock.seeded(stock.plain, tmp_path, **options)
        learn.dls.train = train(learn.dls.train_ds) if train else learn.dls.train
        with pytest.raises(InputError, match=cause):
            add_unlabeled(learn, usual if items is None else items).fit(1, cbs=cbs)

    refused("items is a str", "one text")
    refused("can't read these items .*shapes", [(torch.ones(5),)] * 3)
    refused("doesn't classify", loss_func=MSELossFlat())
    refused("DataLoaders.from_dsets", train=torch.utils.data.DataLoader)
    refused("balanced=True", train=lambda rows: WeightedDL(rows, 6, wgts=range(24)))
    refused("has only one. Give it a splitter", cbs=LayerParti(), splitter=lambda model: list(model.parameters()))
    refused("each choose the weights", cbs=[SWA(), SaveModelCallback()])
    with pytest.raises(InputError, match="needs unlabeled rows"):
        stock.plain(tmp_path).learn.fit(1, cbs=PiModel())
