"""A causal model is pooled at the last token of the text, not at the end-of-text token that we add."""

import pytest
import torch
from helpers import make_valid

from fastai_lp.all import export_onnx, predict, save_classifier
from fastai_lp.models.heads import TextClassifier
from fastai_lp.models.reading import logits


@pytest.mark.parametrize("family", ["gpt2", "llama", "opt"])
def test_the_head_gets_the_state_of_the_last_word(learner, family):
    learn = learner(family=family)
    ids, mask, segments = learn.dls.train_ds.inputs([0, 1, 2, 3])
    hidden = learn.model.eval().backbone(ids, mask, segments)
    ends = mask.sum(1) - 1
    assert ids[range(4), ends].tolist() == [2] * 4
    assert learn.model.pool(hidden, mask).equal(hidden[range(4), ends - 1])


def test_an_empty_text_is_pooled_at_its_only_token(learner):
    hidden = torch.randn(1, 3, 32)
    assert learner(family="gpt2").model.pool(hidden, torch.tensor([[1, 0, 0]])).equal(hidden[:, 0])


def test_a_decoder_that_sees_both_ways_keeps_the_mean(learner):
    assert learner(family="llama-both-ways").dls.task.pooling is None


def test_weights_that_were_trained_at_the_closing_token_keep_their_answers(learner, tmp_path):
    learn = learner(family="gpt2")
    rows = learn.dls.train_ds
    as_released = TextClassifier(learn.model.backbone, rows.c)
    torch.save(as_released.state_dict(), tmp_path / "old.pth")
    expected = logits(as_released, rows)
    assert logits(learn.load(tmp_path / "old", with_opt=False).model, rows) == pytest.approx(expected)
    save_classifier(learn, tmp_path / "saved")
    assert predict(tmp_path / "saved", make_valid()).equals(predict(learn, make_valid()))


@pytest.mark.slow
def test_a_saved_model_and_its_onnx_file_pool_there_too(short_run, tiny, tmp_path):
    learn = short_run(None, "supervised", model=tiny("gpt2"), out=tmp_path / "model")
    export_onnx(tmp_path / "model", tmp_path / "onnx")
    expected = predict(learn, make_valid()).confidence.to_numpy()
    for folder in ("model", "onnx"):
        assert predict(tmp_path / folder, make_valid()).confidence.to_numpy() == pytest.approx(expected, abs=1e-4)
