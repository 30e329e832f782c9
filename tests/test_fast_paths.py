"""The tuned code computes what the stock code does."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from fastai.optimizer import Adam
from helpers import FAMILIES, make_table, make_valid, weights
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from transformers import AutoModel, BertConfig

from fastai_lp.all import (
    FGE,
    SWA,
    Classifier,
    LayerParti,
    PiModel,
    TemporalEnsembling,
    get_recipe,
    predict,
    semi_supervised_learner,
    train,
)
from fastai_lp.callback.inspection import dropout_sites
from fastai_lp.models import kernels
from fastai_lp.models.huggingface import TransformerBackbone, TransformerLM
from fastai_lp.models.reading import best_precision


def batch(lengths):
    torch.manual_seed(0)
    mask = (torch.arange(max(lengths) + 2) < torch.tensor(lengths)[:, None]).long()
    return torch.where(mask == 1, torch.randint(5, 20, mask.shape), 1), mask, torch.randint(2, mask.shape) * mask


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet", "gpt2"])
@pytest.mark.parametrize("training", [False, True])
def test_outputs_and_gradients_equal_the_stock_models(tiny, family, training):
    ours, stock = TransformerBackbone.load(tiny(family)), AutoModel.from_pretrained(tiny(family))
    for model in (ours, stock):
        for site in dropout_sites([model.train(training)]):
            setattr(*site, 0.0)

    @settings(max_examples=6)
    @example([256, 7, 1, 190, 7])
    @given(st.lists(st.integers(1, 20) | st.integers(180, 256), min_size=1, max_size=5))
    def check(lengths):
        ids, mask, segments = batch(lengths)
        extra = {"token_type_ids": segments} if family == "bert" else {}
        expected = stock(input_ids=ids, attention_mask=mask, **extra).last_hidden_state * mask[..., None]
        found, direction = ours(ids, mask, segments), torch.randn_like(expected) / mask.sum()
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
        named = dict(ours.model.named_parameters())
        torch.testing.assert_close(
            torch.autograd.grad(found, list(named.values()), direction),
            torch.autograd.grad(expected, [stock.get_parameter(name) for name in named], direction),
            atol=1e-4,
            rtol=1e-3,
        )

    check()


@pytest.mark.parametrize("family", [*FAMILIES[:-1], "llama", "modernbert", "deberta"])
def test_scoring_chosen_positions_equals_the_stock_language_model(tiny, family):
    model, (ids, mask, _) = TransformerLM.load(tiny(family)).eval(), batch([7, 3])
    expected = model.model(input_ids=ids, attention_mask=mask).logits[mask == 1]
    torch.testing.assert_close(model(ids, mask, mask == 1), expected)


@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2", "lstm"])
def test_every_dropout_site_is_live(learner, family):
    model, inputs = learner(family=family).model.train(), batch([9, 4])
    sites = list(dropout_sites(module for group in model.layer_groups() for module in group))
    for live in [None, *(sites[:-1] if family == "lstm" else sites)]:  # fastai skips the last hidden dropout
        for site in sites:
            setattr(*site, 0.5 if site is live else 0.0)
        assert model(*inputs).equal(model(*inputs)) == (live is None)


@given(st.floats(0.01, 0.95), st.sampled_from([torch.float32, torch.bfloat16]))
def test_the_drop_rate_is_the_stated_one_and_follows_the_seed(p, dtype):
    def drop(seed):
        torch.manual_seed(seed)
        return kernels.FastDropout(p)(torch.ones(499, 501, dtype=dtype))

    assert (drop(0) == 0).float().mean() == pytest.approx(p, abs=0.005)
    assert drop(0).max().item() == pytest.approx(1 / (1 - p), rel=0.005)
    assert drop(0).equal(drop(0)) and not drop(0).equal(drop(1))


@pytest.mark.parametrize("through_onednn", [False, True])
def test_both_routes_of_the_linear_layer(monkeypatch, through_onednn):
    monkeypatch.setattr(kernels, "_AMD_AVX512", through_onednn)
    stock, x = torch.nn.Linear(40, 24), torch.randn(3, 50, 40)
    ours = copy.deepcopy(stock)
    kernels.speed_up(ours)
    torch.testing.assert_close(ours(x), stock(x))


def test_bfloat16_gradients_point_the_same_way(learner):
    model = learner().model.train()
    for site in dropout_sites([model]):
        setattr(*site, 0.0)
    gradients = []
    for model.bf16 in (False, True):
        found = torch.autograd.grad(model(*batch([9, 4, 30]))[:, 0].sum(), list(model.parameters()))
        gradients.append(torch.cat([part.flatten() for part in found]))
    assert not torch.equal(*gradients) and torch.cosine_similarity(*gradients, dim=0) > 0.999


@pytest.mark.parametrize("precision", ["bfloat16", "int8"] if kernels.cpu_has_bf16() else ["int8"])
def test_narrow_types_serve_the_views_and_predict_alike_and_leave_the_model_whole(short_run, monkeypatch, precision):
    def run(**options):
        learn = short_run(make_table(200, 30), "quick", check=False, **options)
        return learn, Classifier(learn).predict_proba(make_valid())

    for module in ("models.reading", "views.encoder"):
        monkeypatch.setattr(f"fastai_lp.{module}.best_precision", lambda *_: precision)
    (learn, narrow), (plain, exact) = run(), run(mixed_precision=False)
    assert 0 < abs(narrow - exact).max() < 0.05
    assert weights(learn, slice(-1)).equal(weights(plain, slice(-1)))
    alone = Classifier(learn).predict_proba(make_valid().text[0])  # no row's scale depends on the others
    assert alone[0] == pytest.approx(narrow[0], abs=2e-3)


def test_the_fused_optimiser_equals_fastais_adam(loaders):
    ours, stock = (semi_supervised_learner(loaders(), mixed_precision=False, **o) for o in ({}, {"opt_func": Adam}))
    for learn in (ours, stock):
        learn.fit_one_cycle(1, slice(1e-4, 1e-2), wd=0.5)
    torch.testing.assert_close(weights(ours), weights(stock), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("method", [PiModel, TemporalEnsembling])
def test_our_callbacks_never_read_a_tensor_on_the_host_within_a_batch(learner, method):
    """Reading a value, or selecting by a mask, is what makes a GPU wait."""
    waits = {"item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__int__", "__float__", "__index__"}
    calls = []

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = function.__name__
            by_mask = name.endswith("etitem__") and getattr(args[1], "dtype", None) == torch.bool
            calls.append("nonzero" if by_mask else name)
            return function(*args, **(kwargs or {}))

    def spied(handler):
        def run():
            with Spy() if learn.iter else nullcontext():  # in its first batch, LayerParti runs the model to trace it
                handler()

        return run

    learn = learner(cbs=[LayerParti(), method()])
    for cb in learn.cbs.filter(lambda cb: type(cb).__module__.startswith("fastai_lp")):
        for event in ("before_batch", "after_pred", "after_loss", "after_batch"):
            if hasattr(type(cb), event):
                vars(cb)[event] = spied(getattr(cb, event))
    learn.fit(1)
    assert "softmax" in calls and not waits & set(calls)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("family", FAMILIES)
def test_training_on_cuda_in_mixed_precision(loaders, family):
    learn = semi_supervised_learner(loaders(family=family, device="cuda"))
    learn.fit_one_cycle(2, cbs=[LayerParti(), TemporalEnsembling()])
    assert hasattr(learn, "mixed_precision") and learn.fit_log.history.consistency.iloc[-1] > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("family", ["bert", "lstm"])
@pytest.mark.parametrize(("method", "tail"), [("auto", SWA), ("mean-teacher", FGE), ("vat", SWA)])
def test_recipes_on_cuda(tiny, tmp_path, family, method, tail):
    recipe = get_recipe(method).replace(tail())
    learn = train(make_table(), recipe, model=tiny(family), max_steps=12, valid_df=make_valid(), out=tmp_path)
    assert learn.model.class_bias.is_cuda and predict(tmp_path, make_valid()).confidence.between(0.3, 1).all()


@pytest.mark.parametrize(
    ("flags", "is_amd", "precision"),
    [
        ({"avx512_vnni", "avx512_bf16"}, True, "bfloat16"),
        ({"avx512_vnni", "avx512_bf16", "amx_bf16"}, False, "bfloat16"),
        ({"avx512_vnni", "avx512_bf16"}, False, "int8"),
        (set(), False, "float32"),
    ],
)
def test_bfloat16_is_taken_only_where_it_is_faster(monkeypatch, flags, is_amd, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True), raising=False)
    monkeypatch.setattr(kernels, "_AMD_AVX512", is_amd)
    assert best_precision(BertConfig(), "cpu") == precision


def test_a_run_on_several_threads_agrees_with_one_and_gives_them_back(tiny):
    df, before, found = make_table(900, 30), torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            learn = train(df, "quick", model=tiny(), cache=False, check=True, mixed_precision=False)
            found.append((Classifier(learn).predict_proba(df), learn.model.provenance["check"]["accuracy"]))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert np.allclose(found[0][0], found[1][0], atol=0.01) and found[0][1] == found[1][1]
