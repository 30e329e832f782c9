"""What an encoder declares is honoured, as sentence-transformers itself does it."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import make_table, make_valid
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from fastai_lp.all import InputError, export_onnx, load_classifier, predict, save_classifier, train
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.tasks import make_task
from fastai_lp.learner import layered_learner
from fastai_lp.models.reading import read
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder

TEXTS = make_valid(12)[["text"]]


@pytest.fixture
def declaring(tiny, tmp_path):
    """A folder that sentence-transformers wrote, and that library's vectors for `TEXTS`."""

    def make(mode="cls", dense=True, include_prompt=True):
        torch.manual_seed(0)
        parts = [modules.Transformer(tiny("headless")), modules.Pooling(32, mode, include_prompt=include_prompt)]
        parts += [modules.Dense(32, 10)] * dense
        prompts = {"prompts": {"classification": "some very "}, "default_prompt_name": "classification"}
        encoder = SentenceTransformer(modules=parts, device="cpu", **prompts)
        encoder.max_seq_length = 9
        encoder.save(str(tmp_path / "encoder"), create_model_card=False)
        return str(tmp_path / "encoder"), encoder.encode(TEXTS.text.tolist())

    return make


@pytest.mark.parametrize(
    "declared",
    [
        ("cls", True),
        ("max", False),
        ("mean", True, False),
        ("weightedmean", False),
        ("lasttoken", False),
        ("mean_sqrt_len_tokens", False),
    ],
    ids=str,
)
def test_the_views_and_the_student_get_the_vectors_that_sentence_transformers_gives(declaring, declared):
    folder, expected = declaring(*declared)
    task = make_task(read_corpus(make_table()).corpus, folder)
    layers = Encoder(task, FeatureCache(), mixed_precision=False).layers(TEXTS)
    np.testing.assert_allclose(layers[-1].whole, expected, atol=1e-5)
    still = train(make_table(), "supervised", model=folder, max_steps=1, mixed_precision=False)
    np.testing.assert_allclose(read(still.model, task.rows(TEXTS, False)).embedding, expected, atol=0.02)


@pytest.mark.slow
def test_saved_and_exported_models_carry_it_and_need_the_encoder_no_more(declaring, tmp_path):
    folder, _ = declaring()
    learn = train(make_table(), "supervised", model=folder, max_steps=8, mixed_precision=False)
    expected = predict(learn, TEXTS)
    saved = save_classifier(learn, tmp_path / "model")
    shutil.rmtree(folder)
    pd.testing.assert_frame_equal(predict(saved, TEXTS), expected)
    pd.testing.assert_frame_equal(predict(export_onnx(saved), TEXTS), expected, atol=1e-4)
    assert json.loads((saved / "classifier.json").read_text())["prefix"] == "some very "


def test_the_length_of_older_folders_and_a_prefix_that_only_the_card_names(tiny, tmp_path):
    folder, corpus = shutil.copytree(tiny(), tmp_path / "encoder"), read_corpus(make_table()).corpus
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 12}')
    (folder / "README.md").write_text('Each input text should start with "query: " or "passage: ".')
    assert (make_task(corpus, folder).max_len, make_task(corpus, folder).prefix) == (12, "query: ")
    assert make_task(corpus, folder, max_len=40).max_len == 40
    assert make_task(corpus, "intfloat/e5-small-v2").prefix == "query: "


@pytest.mark.parametrize("method", ["quick", "supervised"])
def test_a_prefix_can_be_given_and_is_saved(short_run, tiny, tmp_path, method):
    learn = short_run(None, method, prefix="some ", check=False, max_steps=1, out=tmp_path / "m")
    task = load_classifier(tmp_path / "m").dls.train_ds.task
    assert task.prefix == "some " and task.tokenizer.decode(learn.dls.train_ds.tokens([0])[0][0]).startswith("some")
    with pytest.raises(InputError, match="--model"):
        short_run(model=None, prefix="some ")


@pytest.mark.parametrize(("family", "is_narrow"), [("bert", True), ("gemma-both-ways", False), ("t5", False)])
def test_a_gpu_with_no_bfloat16_gets_float16_only_where_the_model_takes_it(learner, monkeypatch, family, is_narrow):
    learn = learner(family=family)
    monkeypatch.setattr("torch.cuda.is_bf16_supported", lambda **_: False)
    monkeypatch.setattr(type(learn.dls), "device", "cuda")
    assert ("MixedPrecision" in map(str, layered_learner(learn.dls, learn.model).cbs)) == is_narrow
