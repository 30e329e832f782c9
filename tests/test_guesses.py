"""PseudoLabels as labels, random spans, and the recipes that use them."""

import pytest
import torch
from helpers import FAMILIES, make_pairs, make_table, watch, weights
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import (
    ConsistencyRamp,
    Contrastive,
    GradualUnfreezing,
    LayerParti,
    MeanTeacher,
    PiModel,
    RandomSpans,
    TemporalEnsembling,
    TrainingWarning,
    get_recipe,
)
from fastai_lp.callback.guesses import weights_for_shares
from fastai_lp.models.reading import logits

each = pytest.mark.parametrize("method", [PiModel, TemporalEnsembling, MeanTeacher])


def contrastive_share(learn):
    return learn.model.provenance["contrastive_share"]


@given(st.integers(2, 8), st.integers(0, 99))
def test_the_weights_give_the_shares_asked_for(n_classes, seed):
    torch.manual_seed(seed)
    probs, shares = (2 * torch.randn(200, n_classes)).softmax(1), torch.randn(n_classes).softmax(0)
    weighed = probs * weights_for_shares(probs, shares)
    assert (weighed / weighed.sum(1, keepdim=True)).mean(0).tolist() == pytest.approx(shares.tolist(), abs=0.01)


def test_a_first_visit_has_the_clean_guess_as_its_target(learner):
    learn, method = learner(), TemporalEnsembling(visits=2, pseudo_labels=True)
    clean = torch.tensor(logits(learn.model, learn.dls.train_ds)).softmax(1)
    before = watch("after_pred", lambda learn: method.ensemble.clone())
    steps = watch("after_loss", lambda learn: learn.consistency_step)
    learn.fit(1, cbs=[LayerParti(), method, ConsistencyRamp(0, 0, 0), before, steps])
    torch.testing.assert_close(before.seen[0][steps.seen[0].rows], clean[steps.seen[0].rows])
    assert all(step.counted.all() for step in steps.seen) and learn.fit_log.unlabeled_used == 30


@each
def test_unlabeled_rows_alone_give_a_gradient_and_no_class_swallows_the_rest(learner, method):
    learn = learner(make_table(200, 60), bs=16, epoch_steps=40)
    learn.fit_one_cycle(2, 5e-3)
    learn.loss_func, before = (lambda pred, target: 0 * pred.sum()), weights(learn)
    cbs = [LayerParti(noise=0.1), method(temperature=0.3, pseudo_labels=True), RandomSpans(), ConsistencyRamp(0, 0, 0)]
    learn.fit(1, 1e-3, wd=0, cbs=cbs)
    predicted = logits(learn.model, learn.dls.train_ds).argmax(1)
    assert not weights(learn).equal(before) and min((predicted == target).mean() for target in range(3)) > 0.2


@pytest.mark.parametrize("family", FAMILIES)
def test_spans_keep_the_order_the_ends_and_the_labeled_rows(learner, family):
    df = make_table().assign(text=lambda df: (df.text + " ") * 9)
    pairs = watch("before_batch", lambda learn: (learn.mixed_batches.inputs, learn.xb))
    learner(df, family, epoch_steps=2).fit(1, cbs=[PiModel(), RandomSpans(4, 3), ConsistencyRamp(0, 0, 0), pairs])
    (ids, mask, _), (cut_ids, cut_mask, _) = pairs.seen[0]
    whole, cut = (
        [row[real == 1].tolist() for row, real in zip(*x, strict=True)] for x in ((ids, mask), (cut_ids, cut_mask))
    )
    assert cut[:2] == whole[:2] and cut[2:8] != cut[8:]
    for original, part in zip(whole[2:] * 2, cut[2:], strict=True):
        remaining = iter(original)
        assert all(token in remaining for token in part) and part[-1] == original[-1]
        assert len(part) == pytest.approx((4 * len(original)) ** 0.5 + 2, abs=1.5)


@pytest.mark.parametrize("method", ["pi", "te"])
def test_supervised_is_each_methods_control(short_run, method):
    term = {"pi": PiModel, "te": TemporalEnsembling}[method]
    supervised = weights(short_run(None, "supervised", max_steps=12))
    with pytest.warns(TrainingWarning, match="weight was 0"):
        assert weights(short_run(None, get_recipe(method).replace(term(0)), max_steps=12)).equal(supervised)
    assert not weights(short_run(None, method, max_steps=12)).equal(supervised)


def test_the_contrastive_start_runs_only_where_it_pays_unless_the_user_decides(short_run):
    long, te = make_table().assign(text=lambda df: (df.text + " ") * 20), get_recipe("te")
    assert contrastive_share(short_run(None, te)) == 1
    assert not contrastive_share(learn := short_run(long, te))
    assert learn.model.provenance["batch"] == {"labeled": 4, "unlabeled": 24}
    assert not contrastive_share(short_run(make_pairs(), te, pair_col="answer"))
    assert not contrastive_share(short_run(None, te.replace(without=[Contrastive])))
    assert contrastive_share(short_run(long, te.replace(Contrastive(0.2)))) == 0.2


def test_unfreezing_can_be_paced_in_steps(learner):
    frozen = watch("after_pred", lambda learn: learn.opt.frozen_idx)
    learner(epoch_steps=16).fit(1, cbs=[GradualUnfreezing(over=0.5), frozen])
    assert frozen.seen == [4, 4, 3, 3, 2, 2, 1, 1] + [0] * 8


def test_during_the_contrastive_start_a_term_still_moves_the_layers(learner):
    def layers_after(weight):
        learn, method = learner(epoch_steps=3), TemporalEnsembling(weight, visits=2, pseudo_labels=True)
        learn.fit(1, 1e-3, cbs=[LayerParti(noise=0, dropout=0), Contrastive(1), method, ConsistencyRamp(0, 0, 0)])
        return torch.nn.utils.parameters_to_vector(learn.model.backbone.parameters())

    assert (layers_after(1e-9) - layers_after(1)).abs().max() > 1e-4
