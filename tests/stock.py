"""Learners as fastai's users make them, each tiny, with three classes and some unlabeled items."""

from typing import Any, NamedTuple

import fastai_lp.blurr  # noqa: F401  (lets blurr load)

# isort: split
import numpy as np
import pandas as pd
import torch
from blurr.text.data.core import TextBlock as BlurrBlock
from blurr.text.modeling.core import BaseModelCallback, BaseModelWrapper, blurr_splitter
from fastai.tabular.all import Categorify, Normalize, TabularDataLoaders, tabular_learner
from fastai.text.all import (
    AWD_LSTM,
    BaseTokenizer,
    CategoryBlock,
    ColReader,
    CrossEntropyLossFlat,
    DataBlock,
    IndexSplitter,
    ItemGetter,
    Learner,
    MultiCategoryBlock,
    TextBlock,
    TransformBlock,
    awd_lstm_clas_config,
    params,
    set_seed,
    text_classifier_learner,
)
from fastai.vision.all import ImageBlock, RandomCrop, RandomErasing, vision_learner
from helpers import TOPICS, make_table
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from fastai_lp.all import SemiSupervisedDataLoaders, layer_splitter, semi_supervised_learner

CLASSES = list(TOPICS)
LABELED, UNLABELED = make_table(30, 30), make_table(40, 0, seed=2)
VALID = IndexSplitter(range(24, 30))
LOADING = {"bs": 6, "num_workers": 0}


class Stock(NamedTuple):
    learn: Learner
    items: Any  # unlabeled
    item: Any  # one, to predict


def text(folder, tiny=None, repeats=1, **options):
    block = TextBlock.from_df("text", tok=BaseTokenizer(), n_workers=0, min_freq=1, seq_len=8)
    block = DataBlock((block, CategoryBlock), get_x=ColReader("text"), get_y=ColReader("label"), splitter=VALID)
    dls = block.dataloaders(LABELED, path=folder, **LOADING)
    config = awd_lstm_clas_config | {"emb_sz": 8, "n_hid": 12}
    learn = text_classifier_learner(dls, AWD_LSTM, seq_len=8, config=config, pretrained=False, **options)
    return Stock(learn, (UNLABELED.text + " ") * repeats, "iron tin")


def make_points(n, seed=0):
    noise = np.random.default_rng(seed).normal(size=(n, 3)) / 4
    return [(torch.tensor(np.eye(3)[row % 3] + noise[row]).float(), CLASSES[row % 3]) for row in range(n)]


def plain(folder, tiny=None, several=False, **options):
    rows = [(point, [label, "any"] if several else label) for point, label in make_points(30)]
    blocks = TransformBlock, MultiCategoryBlock if several else CategoryBlock
    dls = DataBlock(blocks, get_x=ItemGetter(0), get_y=ItemGetter(1), splitter=VALID).dataloaders(
        rows, path=folder, **LOADING
    )
    layers = [
        nn.Sequential(nn.Linear(n_in, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1)) for n_in in (3, 16, 16)
    ]
    model = nn.Sequential(*layers, nn.Linear(16, dls.c))
    learn = Learner(dls, model, **{"splitter": lambda model: [params(layer) for layer in model], **options})
    return Stock(learn, [(point,) for point, _ in make_points(40, seed=1)], rows[0][:1])


def several_labels(folder, tiny=None, **options):
    return plain(folder, several=True, **options)


def _small_resnet(pretrained=False):
    from torchvision.models.resnet import BasicBlock

    body = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), BasicBlock(4, 4), BasicBlock(4, 4)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Linear(4, 1))


def vision(folder, tiny=None, **options):
    images = np.random.default_rng(0).integers(256, size=(70, 12, 12, 3), dtype=np.uint8)
    block = DataBlock(
        (ImageBlock, CategoryBlock),
        get_x=ItemGetter(0),
        get_y=ItemGetter(1),
        splitter=VALID,
        item_tfms=RandomCrop(8),
        batch_tfms=RandomErasing(p=1),
    )
    dls = block.dataloaders(list(zip(images, LABELED.label, strict=False)), path=folder, **LOADING)
    learn = vision_learner(dls, _small_resnet, pretrained=False, lin_ftrs=[8], **options)
    return Stock(learn, list(images[30:]), images[0])


def tabular(folder, tiny=None, **options):
    points, labels = zip(*make_points(70), strict=True)
    df = pd.DataFrame(torch.stack(points), columns=["a", "b", "c"]).assign(kind=["x", "y"] * 35, label=labels)
    df.loc[30:, "label"] = None
    columns = {"cat_names": ["kind"], "cont_names": ["a", "b", "c"], "y_names": "label"}
    dls = TabularDataLoaders.from_df(
        df[:30], folder, [Categorify, Normalize], **columns, valid_idx=list(range(24, 30)), bs=6
    )

    def splitter(model):
        return [params(model.embeds) + params(model.bn_cont), *(params(layer) for layer in model.layers)]

    learn = tabular_learner(dls, layers=[8, 8], config={"ps": 0.1}, **{"splitter": splitter, **options})
    return Stock(learn, df[30:], df.iloc[0])


def blurr(folder, tiny, family="bert", labeled=LABELED, tokenizing=None, **options):
    tokenizing = dict(tokenizing or {})
    side = tokenizing.pop("padding_side", "right")
    model = AutoModelForSequenceClassification.from_pretrained(tiny(family), num_labels=3)
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and "embeddings" not in name:
            weight.data *= 5  # at the usual scale, a random model's first token hardly sees the others
    tokenizer = AutoTokenizer.from_pretrained(tiny(family), padding_side=side, truncation_side=side)
    blocks = BlurrBlock(family, model.config, tokenizer, model, **tokenizing), CategoryBlock
    valid = IndexSplitter(range(len(labeled) * 4 // 5, len(labeled)))
    block = DataBlock(blocks, get_x=ColReader("text"), get_y=ColReader("label"), splitter=valid)
    usual = {"loss_func": CrossEntropyLossFlat(), "splitter": layer_splitter, "cbs": BaseModelCallback}
    learn = Learner(block.dataloaders(labeled, path=folder, **LOADING), BaseModelWrapper(model), **usual | options)
    return Stock(learn, UNLABELED.text, "iron tin")


def blurr_as_it_comes(folder, tiny, **options):
    return blurr(folder, tiny, splitter=blurr_splitter, **options)


def ours(folder, tiny, **options):
    dls = SemiSupervisedDataLoaders.from_df(LABELED[:24], valid_df=LABELED[24:], model=tiny(), bs=12, path=folder)
    return Stock(semi_supervised_learner(dls, mixed_precision=False, **options), UNLABELED.text, "iron tin")


def predicted(learn, item):
    """The probabilities for `item`. `Learner.predict` can't take blurr's inputs, with or without us."""
    if hasattr(learn.model, "hf_model"):
        return torch.tensor(learn.blurr_predict(item)[0]["probs"])
    return learn.predict(item)[2].as_subclass(torch.Tensor)


def seeded(make, *args, **options):
    set_seed(0)
    return make(*args, **options)
