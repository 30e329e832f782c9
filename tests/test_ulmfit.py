import pickle

import numpy as np
import pytest
import torch
from fastai.text.all import AWD_LSTM, URLs, awd_lstm_lm_config, get_language_model
from helpers import FAMILIES, make_table, make_valid, watch, weights

from fastai_lp.all import (
    GradualUnfreezing,
    InputError,
    LayerParti,
    SemiSupervisedDataLoaders,
    TrainingWarning,
    discriminative_rates,
    fine_tune_lm,
    get_recipe,
    predict,
    pretrain,
    semi_supervised_learner,
    train,
)
from fastai_lp.data.tokenizers import WordTokenizer
from fastai_lp.lm import _ARCHITECTURES, masked_tokens


@pytest.mark.parametrize("family", FAMILIES)
def test_the_second_stage_lowers_perplexity_and_feeds_the_third(loaders, family):
    dls = loaders(make_table(600), family)
    encoder = fine_tune_lm(dls, steps=30, lr=5e-3, discriminative=False)
    assert encoder.perplexity[1] < encoder.perplexity[0]
    tuned = torch.cat([p.detach().flatten() for p in encoder.backbone.parameters()])
    learn = semi_supervised_learner(dls, encoder=encoder, head="concat")
    assert torch.cat([p.flatten() for p in learn.model.backbone.parameters()]).equal(tuned)
    learn.fit_one_cycle(2, cbs=GradualUnfreezing())
    assert torch.cat([p.flatten() for p in encoder.backbone.parameters()]).equal(tuned)  # it can be used again
    assert learn.model.provenance["stages"] == ["pretrained", "lm-all", "classifier"]


@pytest.mark.parametrize("unlabeled", [False, True])
def test_unlabeled_texts_reach_the_language_model_only_if_asked(loaders, unlabeled):
    def tuned(text):
        df = make_table()
        df.loc[12:, "text"] = text
        return next(fine_tune_lm(loaders(df), unlabeled=unlabeled, steps=3).backbone.parameters())

    assert tuned("the sea").equal(tuned("an apple")) != unlabeled


def test_masking_follows_berts_shares_and_spares_padding_and_special_tokens(loaders):
    dls = loaders(make_table(6000))
    ids, mask, _ = dls.train_ds.inputs(range(6000))
    tokenizer = dls.task.tokenizer.hf
    corrupted, _, scored, targets = masked_tokens(ids, mask, tokenizer, torch.Generator().manual_seed(0))
    assert targets.min() >= 5 and corrupted[~scored].equal(ids[~scored])
    assert scored.sum() / (ids >= 5).sum() == pytest.approx(0.15, abs=0.01)
    assert (corrupted[scored] == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.03)


def test_a_model_with_no_head_is_refused_or_its_stage_is_skipped_aloud(loaders, tiny):
    with pytest.raises(InputError, match="no language-model head"):
        fine_tune_lm(loaders(family="headless"))
    with pytest.warns(TrainingWarning, match="Skipping the language-model stage"):
        learn = train(make_table(), "ulmfit", model=tiny("headless"), max_steps=8)
    assert learn.model.provenance["stages"] == ["pretrained", "classifier"]


def test_an_encoder_of_other_loaders_is_refused(loaders):
    with pytest.raises(InputError, match="other vocabulary"):
        semi_supervised_learner(loaders(family="lstm"), encoder=fine_tune_lm(loaders(), steps=1))
    assert semi_supervised_learner(loaders(bs=4), encoder=fine_tune_lm(loaders(), steps=1)).dls.bs == 4


@pytest.mark.parametrize(("more", "frozen"), [([], [4, 3, 2, 1, 0]), ([LayerParti(unfreeze_at=None)], [4, 3, 2, 2, 2])])
def test_one_more_group_trains_each_epoch_and_keeps_its_state(learner, more, frozen):
    learn = learner(epoch_steps=2)
    start = [weights(learn, slice(i, i + 1)) for i in range(5)]
    still = watch("after_train", lambda learn: sum(weights(learn, slice(i, i + 1)).equal(start[i]) for i in range(5)))
    learn.fit(5, discriminative_rates(learn, 0.026), cbs=[*more, GradualUnfreezing(), still])
    assert still.seen == frozen and learn.opt.state[learn.model.head[0].weight]["step"] == 10
    assert [h["lr"] for h in learn.opt.hypers] == pytest.approx(0.026 / 2.6 ** np.arange(4, -1, -1))
    assert all(p.requires_grad for p in learn.model.parameters())


def test_the_concat_head_trains_on_batches_of_one_labeled_row(learner):
    learn = learner(head="concat", bs=4)
    before = weights(learn, slice(-1, None))
    learn.fit(1)
    assert learn.dls.n_labeled == 1 and weights(learn).isfinite().all()
    assert not weights(learn, slice(-1, None)).equal(before)


@pytest.mark.parametrize(
    ("method", "change", "stages"),
    [
        ("te", {"lm": "all"}, ["pretrained", "lm-all", "classifier"]),
        ("ulmfit", {"lm": "labeled"}, ["pretrained", "lm-labeled", "classifier"]),
        ("ulmfit", {"lm": "off"}, ["pretrained", "classifier"]),
        (get_recipe("ulmfit").replace(pretrained=False, schedule="one-cycle"), {}, ["lm-all", "classifier"]),
    ],
)
@pytest.mark.parametrize("family", ["distilbert", "lstm"])
def test_stages_switch_off_and_combine_with_layerparti(tiny, family, method, change, stages):
    run = train(make_table(), method, model=tiny(family), max_steps=8, **change).model.provenance
    assert run["stages"] == stages and (run["unlabeled_used"] > 0) == (method == "te")


@pytest.mark.parametrize("family", ["bert", "lstm"])
def test_without_pretraining_the_weights_are_new(loaders, family):
    old, new = (semi_supervised_learner(loaders(family=family, seed=5), pretrained=p) for p in (True, False))
    assert not weights(old, slice(1, 2)).equal(weights(new, slice(1, 2)))


@pytest.mark.parametrize("arch", ["awd-lstm-small", "layerparti-retrieval"])
def test_pretraining_lowers_perplexity_and_its_folder_is_a_model(tmp_path, arch):
    (tmp_path / "text.txt").write_text("\n".join(make_table(300).text))
    model = pretrain(tmp_path / "text.txt", tmp_path / "lm", arch=arch, max_steps=12, bs=4, max_len=16)
    assert model.perplexity[1] < model.perplexity[0]
    dls = SemiSupervisedDataLoaders.from_df(make_table(), model=tmp_path / "lm")
    inputs, learn = dls.train_ds.inputs([0]), semi_supervised_learner(dls)
    torch.testing.assert_close(learn.model.backbone.eval()(*inputs), model.backbone.eval()(*inputs))
    if arch == "layerparti-retrieval":
        assert dls.task.tokenizer.hf.convert_ids_to_tokens(inputs[0][0]) == [*make_table().text[0].split(), "[CLS]"]


def test_a_new_lstm_starts_from_the_word_frequencies(tmp_path):
    (tmp_path / "text.txt").write_text("the cat the dog the hen the sea " * 200)
    model = pretrain(tmp_path / "text.txt", tmp_path / "lm", max_steps=8, bs=8, max_len=18, lr=1e-9)
    logits = dict(zip(model.tokenizer.words, model.token_logits(torch.zeros(1, 192))[0].tolist(), strict=True))
    assert np.exp(logits["the"] - logits["sea"]) == pytest.approx(4, rel=0.1)


def test_the_papers_transformer_has_its_stated_size():
    build, sizes, _ = _ARCHITECTURES["layerparti"]
    with torch.device("meta"):
        backbone = build(None, **sizes).backbone
    *_, layer, _ = backbone.layer_groups()
    assert (len(backbone.layer_groups()), backbone.causal, layer[0].attn.num_heads) == (17, True, 10)
    assert layer[0].mlp.c_fc.weight.shape == (410, 2100)


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A small model from fastai's own code, in the layout of its download."""
    words = WordTokenizer.from_texts(["the iron sea"] * 3).words
    model = get_language_model(AWD_LSTM, len(words), config=awd_lstm_lm_config | {"emb_sz": 8, "n_hid": 12})
    torch.save(model.state_dict(), tmp_path / "lstm_fwd.pth")
    (tmp_path / "itos_wt103.pkl").write_bytes(pickle.dumps(words))
    monkeypatch.setattr("fastai_lp.data.tokenizers.untar_data", lambda url, c_key: {URLs.WT103_FWD: tmp_path}[url])
    return model.eval()


def test_fastais_weights_load_and_new_words_join_the_vocabulary(published):
    dls = SemiSupervisedDataLoaders.from_df(make_table(), model="awd-lstm")
    backbone = semi_supervised_learner(dls).model.backbone.eval()
    inputs = dls.test_dl(["the iron sea"]).one_batch()
    torch.testing.assert_close(backbone(*inputs), published[0](inputs[0]))
    embedding = backbone.lstm.encoder.weight[dls.task.tokenizer.ids["apple"]]
    torch.testing.assert_close(embedding, published[0].encoder.weight.mean(0))


def test_a_vocabulary_pickle_cannot_name_code(published, tmp_path):
    (tmp_path / "itos_wt103.pkl").write_bytes(pickle.dumps([print]))
    with pytest.raises(InputError, match="plain list of strings"):
        SemiSupervisedDataLoaders.from_df(make_table(), model=tmp_path)


def test_the_whole_recipe_learns(tiny):
    learn = train(make_table(300, 90), get_recipe("ulmfit").replace(lm_steps=10, lr=2e-3), model=tiny(), max_steps=120)
    found = predict(learn, make_valid())
    assert (found.prediction == found.label).mean() > 0.8
