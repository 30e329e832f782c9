import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import FAMILIES, FIXTURES, make_table, make_valid

from fastai_lp.all import InputError, export_onnx, load_classifier, predict, sample_tickets, save_classifier, train


@pytest.mark.parametrize("family", [*FAMILIES, "t5"])
@pytest.mark.parametrize("head", ["linear", "concat"])
def test_a_saved_model_predicts_the_same_with_no_pickle_and_no_text(learner, tmp_path, family, head):
    learn = learner(family=family, head=head, epoch_steps=3)
    learn.fit(1)
    folder = save_classifier(learn, tmp_path / "model")
    assert {file.suffix for file in folder.glob("[!.]*")} == {".json", ".safetensors", ".md"}
    content = b"".join(file.read_bytes() for file in folder.iterdir())
    assert not any(text.encode() in content for text in make_table().text)
    pd.testing.assert_frame_equal(predict(load_classifier(folder), make_valid()), predict(learn, make_valid()))


@pytest.mark.parametrize("folder", [file.parent for file in FIXTURES.glob("*/expected.csv")], ids=lambda d: d.name)
def test_every_released_format_still_predicts_what_it_did(folder):
    expected = pd.read_csv(folder / "expected.csv")
    found = predict(folder, expected[["text"]])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-3)


def test_a_released_language_model_is_still_a_start_for_a_classifier():
    learn = train(make_table(), "supervised", model=FIXTURES / "language-model-1-lstm", max_steps=2)
    assert learn.model.provenance["stages"] == ["pretrained", "classifier"]


def test_predict_keeps_rows_index_and_columns_and_agrees_with_fastai(learner):
    learn, df = learner(), make_valid().set_axis([7] * 30).assign(note="=1+1")
    found = predict(learn, df)
    pd.testing.assert_frame_equal(found[list(df)], df)
    probs = learn.get_preds(dl=learn.dls.test_dl(df))[0]
    assert found.prediction.tolist() == [learn.dls.vocab[i] for i in probs.argmax(1)]
    torch.testing.assert_close(torch.tensor(found.confidence.tolist()), probs.amax(1))
    assert predict(learn, df[:0]).columns.tolist() == found.columns.tolist()
    with pytest.raises(InputError, match="already has a column 'prediction'"):
        predict(learn, found)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: (d / "classifier.json").write_text(json.dumps({"format_version": 99})), "Upgrade fastai_lp"),
        (lambda d: (d / "classifier.json").write_text("{"), "damaged"),
        (lambda d: (d / "model.safetensors").write_bytes(b"cut"), "complete model folder"),
        (lambda d: [file.unlink() for file in d.glob("tokenizer*")], "tokenizer"),
        (shutil.rmtree, "not a saved classifier"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(learner, tmp_path, damage, message):
    damage(save_classifier(learner(), tmp_path / "model"))
    with pytest.raises(InputError, match=message):
        load_classifier(tmp_path / "model")


def test_saving_never_harms_what_is_there(learner, tmp_path, monkeypatch):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        save_classifier(learner(), tmp_path)
    folder = save_classifier(learner(), tmp_path / "model")
    before = {file.name: file.read_bytes() for file in folder.iterdir()}

    def full_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr("fastai_lp.io.replacing.write_json", full_disk)
    with pytest.raises(OSError):
        save_classifier(learner(seed=1), folder)
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize(
    ("family", "head", "pair_col", "int8"),
    [("bert", "concat", "text", False), ("gpt2", "linear", None, False), ("roberta", "linear", None, True)],
)
@pytest.mark.slow
def test_onnx_agrees_with_torch(learner, tmp_path, family, head, pair_col, int8):
    df = make_table().assign(first="the sea")
    learn = learner(df, family, head=head, text_col="first" if pair_col else "text", pair_col=pair_col, max_len=12)
    learn.fit(3, 5e-3)
    df.loc[0, "text"], df.loc[1, "text"] = "", "iron " * 50
    served, expected = predict(export_onnx(learn, tmp_path / "onnx", int8=int8), df), predict(learn, df)
    assert b"site-packages" not in (tmp_path / "onnx" / "model.onnx").read_bytes()
    assert (served.prediction.fillna("") == expected.prediction.fillna("")).mean() >= (0.95 if int8 else 1)
    assert (served.confidence - expected.confidence).abs().max() < (0.05 if int8 else 1e-4)


@pytest.mark.slow
def test_int8_keeps_a_real_models_answers(tickets, tmp_path):
    texts = sample_tickets("test")
    exact, rounded = (predict(model, texts) for model in (tickets, export_onnx(tickets, tmp_path, int8=True)))
    assert (exact.prediction == rounded.prediction).mean() > 0.95
    assert (exact.confidence - rounded.confidence).abs().mean() < 0.03
