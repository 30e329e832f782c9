"""Tiny real models of each family, and a small table that they can learn."""

import gc
import os
import shutil
import signal
from functools import partial

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from more, and the tests run side by side

import hypothesis
import pytest
import torch
import transformers as hf
from filelock import FileLock
from helpers import BROWSER, WORDS, make_table
from playwright.sync_api import sync_playwright
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from fastai_lp.all import (
    Classifier,
    SemiSupervisedDataLoaders,
    distill,
    export_onnx,
    sample_tickets,
    semi_supervised_learner,
    train,
)
from fastai_lp.data.tokenizers import WordTokenizer
from fastai_lp.lm import save_language_model
from fastai_lp.models.awdlstm import LstmLM

gc.freeze()  # each collection would otherwise walk through all that the libraries have imported

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")

SPECIAL = {"cls_token": "<s>", "pad_token": "<pad>", "sep_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}
VOCAB = {word: i for i, word in enumerate([*SPECIAL.values(), *WORDS])}
IDS = {"vocab_size": len(VOCAB), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
SIZES = {**IDS, "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "max_position_embeddings": 300}
WIDE = {**SIZES, "intermediate_size": 48}
DECODER = {**WIDE, "num_key_value_heads": 2}
CONFIGS = {
    "bert": lambda: hf.BertConfig(**WIDE),
    "distilbert": lambda: hf.DistilBertConfig(**SIZES, hidden_dim=48),
    "roberta": lambda: hf.RobertaConfig(**WIDE, type_vocab_size=1),
    "xlm-roberta": lambda: hf.XLMRobertaConfig(**WIDE, type_vocab_size=1),
    "mpnet": lambda: hf.MPNetConfig(**WIDE),
    "gpt2": lambda: hf.GPT2Config(**SIZES),
    "llama": lambda: hf.LlamaConfig(**WIDE),
    "modernbert": lambda: hf.ModernBertConfig(**WIDE, cls_token_id=0, sep_token_id=2),
    "deberta": lambda: hf.DebertaV2Config(**WIDE, relative_attention=True),
    "deberta-v1": lambda: hf.DebertaConfig(**WIDE, relative_attention=True),
    "opt": lambda: hf.OPTConfig(**SIZES, ffn_dim=48, word_embed_proj_dim=16),
    "gemma-both-ways": lambda: hf.Gemma3TextConfig(**DECODER, head_dim=16, use_bidirectional_attention=True),
    "llama-both-ways": lambda: hf.LlamaConfig(**DECODER, is_causal=False),
    "t5-encoder": lambda: CONFIGS["t5"](),
    "t5": lambda: hf.T5Config(**IDS, d_model=32, d_kv=16, d_ff=48, num_layers=3, num_heads=2),
}


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: needs a long time, so scripts/test runs it only with --all")


def save_transformer(family, folder):
    backend = Tokenizer(models.WordLevel(VOCAB, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    causal = family in ("gpt2", "llama", "opt", "gemma-both-ways", "llama-both-ways")
    if not causal:
        backend.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 0))
    special = {"eos_token": "</s>"} if causal else SPECIAL  # GPT-2 has no padding token
    hf.PreTrainedTokenizerFast(tokenizer_object=backend, **special).save_pretrained(folder)
    auto = hf.AutoModel if family == "t5" else hf.AutoModelForCausalLM if causal else hf.AutoModelForMaskedLM
    build = hf.T5EncoderModel if family == "t5-encoder" else auto.from_config
    build(CONFIGS[family]()).save_pretrained(folder)


def save_lstm(folder):
    tokenizer = WordTokenizer.from_texts(WORDS[:-2] * 3)
    model = LstmLM(tokenizer, emb_sz=16, n_hid=24, n_layers=3)
    model.tokenizer, model.stages, model.perplexity = tokenizer, ["pretrained"], (0, 0)
    save_language_model(model, folder)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """No test sees the user's cache, or another test's."""
    monkeypatch.setenv("FASTAI_LP_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(autouse=True)
def ctrl_c():
    """It interrupts, though a background job ignores it, and nbdev leaves behind a handler that exits."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """A function that returns the folder `name`, which `build(folder)` fills once for all of a run's processes."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "shared"
    root.mkdir(exist_ok=True)

    def once(name, build):
        folder, done = root / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return once


@pytest.fixture(scope="session")
def tiny(build_once):
    """The folder of a three-layer model of the given family, with random weights."""

    def save(family, folder):
        torch.manual_seed(0)
        if family == "lstm":
            save_lstm(folder)
        elif family == "headless":
            hf.AutoModel.from_pretrained(folder_of()).save_pretrained(folder)
            hf.AutoTokenizer.from_pretrained(folder_of()).save_pretrained(folder)
        else:
            save_transformer(family, folder)

    def folder_of(family="bert"):
        return str(build_once(family, partial(save, family)))

    return folder_of


@pytest.fixture
def short_run(tiny):
    """`train`, for a few steps on a tiny model."""

    def run(df=None, *args, **options):
        return train(make_table() if df is None else df, *args, **{"model": tiny(), "max_steps": 6, **options})

    return run


@pytest.fixture
def loaders(tiny, tmp_path):
    def make(df=None, family="bert", **kwargs):
        defaults = {"bs": 8, "epoch_steps": 10, "path": tmp_path, "device": "cpu"}
        table = make_table() if df is None else df
        return SemiSupervisedDataLoaders.from_df(table, model=tiny(family), **(defaults | kwargs))

    return make


@pytest.fixture
def learner(loaders):
    def make(df=None, family="bert", metrics=None, cbs=None, head="linear", **kwargs):
        dls = loaders(df, family, **kwargs)
        return semi_supervised_learner(dls, metrics=metrics, cbs=cbs, head=head, mixed_precision=False)

    return make


@pytest.fixture(scope="session")
def tickets(build_once):
    """The folder of a real model, trained on the sample and on half of its test rows."""

    def build(folder):
        tables = [sample_tickets(), sample_tickets("test")[:40]]
        train(tables, "quick", model="intfloat/e5-small-v2", cache=False, mixed_precision=False, out=folder)

    return build_once("tickets", build)


@pytest.fixture
def own_ray(tmp_path_factory, monkeypatch):
    """Ray starts on loopback. With no cluster's file in the home folder, it would ask the clouds' metadata services."""
    (home := tmp_path_factory.getbasetemp() / "home").mkdir(exist_ok=True)  # one for a process, which keeps its token
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name, value in {"HOME": str(home), "USERPROFILE": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture
def browser():
    if not BROWSER:
        pytest.skip("needs a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER)


@pytest.fixture(scope="session")
def exports(tiny, build_once):
    """A folder with a tiny `model` of the three topics, and its `onnx`, `int8` and `static` forms."""

    def build(folder):
        df = make_table(400, 90)
        learn = train(df, "quick", model=tiny(), cache=False, mixed_precision=False, out=folder / "model")
        export_onnx(learn, folder / "onnx")
        export_onnx(Classifier(learn), folder / "int8", int8=True)
        distill(learn, make_table(600, seed=2), folder / "static")

    return build_once("exports", build)
