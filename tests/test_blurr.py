"""What is particular to blurr. test_any_learner.py has the rest."""

import pytest
import stock
from fastai.text.all import CrossEntropyLossFlat, accuracy
from helpers import make_table, watch, weights

from fastai_lp.all import ConsistencyRamp, LayerParti, PiModel, TemporalEnsembling
from fastai_lp.blurr import add_unlabeled

# isort: split
from blurr.utils import PreCalculatedCrossEntropyLoss


@pytest.mark.parametrize(
    ("family", "method", "loss"),
    [("bert", PiModel, CrossEntropyLossFlat), ("distilbert", TemporalEnsembling, PreCalculatedCrossEntropyLoss)],
)
def test_a_blurr_learner_trains_with_our_callbacks(tmp_path, tiny, family, method, loss):
    options = {"loss_func": loss(), "metrics": accuracy}
    learn, items, _ = stock.seeded(stock.blurr, tmp_path, tiny, family, make_table(120, 120), **options)
    add_unlabeled(learn, items, bs=16, epoch_steps=50)
    lower = weights(learn, slice(2))
    learn.fit_one_cycle(3, 2.5e-3, cbs=[LayerParti(noise=0.1, unfreeze_at=None), method(), ConsistencyRamp(0.6)])
    assert weights(learn, slice(2)).equal(lower) and isinstance(learn.loss_func, loss)
    assert learn.fit_log.unlabeled_used > 20 and learn.fit_log.history.consistency.iloc[-1] > 0
    assert learn.validate()[1] > 0.8
    assert learn.dls.vocab[learn.blurr_predict("iron zinc tin")[0]["class_index"]] == "metal"


@pytest.mark.parametrize(
    "tokenizing",
    [
        {},
        {"padding_side": "left", "max_length": 7},
        {"max_length": 5, "truncation": False},
        {"max_length": 20, "padding": "max_length", "tok_kwargs": {"add_special_tokens": False}},
    ],
    ids=str,
)
def test_our_batches_have_blurrs_tokens(tmp_path, tiny, tokenizing):
    def read(learn):
        batches = learn.mixed_batches
        return batches.covered_inputs()[0], batches.row_ids[batches.covered] - len(learn.dls.train_ds)

    learn, items, _ = stock.blurr(tmp_path, tiny, tokenizing=tokenizing)
    add_unlabeled(learn, items, epoch_steps=1).fit(1, cbs=(seen := watch("after_pred", read)))
    [(inputs, rows)] = seen.seen
    theirs = learn.dls.test_dl(items[rows.tolist()].tolist()).one_batch()[0]
    assert sorted(inputs["input_ids"].tolist()) == sorted(theirs["input_ids"].tolist())
