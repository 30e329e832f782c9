import pytest
import torch
from fastai.text.all import (
    CategoryBlock,
    ColReader,
    CrossEntropyLossFlat,
    DataBlock,
    IndexSplitter,
    Learner,
    accuracy,
    load_learner,
)
from helpers import make_table, watch, weights
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from fastai_lp.all import ConsistencyRamp, InputError, LayerParti, PiModel, TemporalEnsembling
from fastai_lp.blurr import add_unlabeled

# isort: split
from blurr.text.data.core import TextBlock
from blurr.text.modeling.core import BaseModelCallback, BaseModelWrapper, blurr_splitter
from blurr.utils import PreCalculatedCrossEntropyLoss

UNLABELED = make_table(60, 0, seed=2).text


@pytest.fixture
def blurr_learner(tiny, tmp_path):
    def make(family="bert", loss=CrossEntropyLossFlat, padding_side="right", **tokenizing):
        torch.manual_seed(0)
        model = AutoModelForSequenceClassification.from_pretrained(tiny(family), num_labels=3)
        for name, weight in model.named_parameters():
            if weight.ndim == 2 and "embeddings" not in name:
                weight.data *= 5  # at the usual scale, a random model's first token hardly sees the others
        tokenizer = AutoTokenizer.from_pretrained(tiny(family), padding_side=padding_side, truncation_side=padding_side)
        text = TextBlock(family, model.config, tokenizer, model, **tokenizing)
        block = DataBlock(
            (text, CategoryBlock),
            get_x=ColReader("text"),
            get_y=ColReader("label"),
            splitter=IndexSplitter(range(90, 120)),
        )
        dls = block.dataloaders(make_table(120, 120), bs=16, num_workers=0, path=tmp_path)
        options = {"splitter": blurr_splitter, "cbs": BaseModelCallback, "metrics": accuracy}
        learn = Learner(dls, BaseModelWrapper(model), loss_func=loss(), **options)
        learn.freeze()  # as Blearner does
        return learn

    return make


@pytest.mark.parametrize(
    ("family", "method", "loss"),
    [("bert", PiModel, CrossEntropyLossFlat), ("distilbert", TemporalEnsembling, PreCalculatedCrossEntropyLoss)],
)
def test_a_blurr_learner_trains_with_our_callbacks(blurr_learner, family, method, loss):
    learn = add_unlabeled(blurr_learner(family, loss), UNLABELED, labeled_frac=0.5, epoch_steps=50)
    assert len(learn.splitter(learn.model)) == 5
    lower = weights(learn, slice(2))
    learn.fit_one_cycle(6, 1.5e-3, cbs=[LayerParti(noise=0.1, unfreeze_at=None), method(), ConsistencyRamp(0.6)])
    assert weights(learn, slice(2)).equal(lower)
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
def test_our_batches_have_blurrs_tokens(blurr_learner, tokenizing):
    learn = add_unlabeled(blurr_learner(**tokenizing), UNLABELED, epoch_steps=1)
    seen = watch("after_batch", lambda learn: (learn.mixed_batches.inputs[0], learn.mixed_batches.row_ids))
    learn.fit(1, cbs=seen)
    [(inputs, rows)] = seen.seen
    texts = learn.mixed_batches.loader.dataset.texts.text[rows.tolist()].tolist()
    theirs = learn.dls.test_dl(texts).one_batch()[0]  # blurr sorts it by length
    assert sorted(inputs["input_ids"].tolist()) == sorted(theirs["input_ids"].tolist())


def test_an_export_carries_no_unlabeled_text(blurr_learner, tmp_path):
    learn = add_unlabeled(blurr_learner(), UNLABELED, epoch_steps=2)
    learn.fit(1, cbs=[LayerParti(), PiModel()])
    learn.export()
    content = (tmp_path / "export.pkl").read_bytes()
    assert not any(text.encode() in content for text in UNLABELED)
    assert load_learner(tmp_path / "export.pkl").blurr_predict("sea") == learn.blurr_predict("sea")


def test_another_kind_of_learner_is_refused(learner):
    with pytest.raises(InputError, match="not a blurr learner"):
        add_unlabeled(learner(), UNLABELED)
