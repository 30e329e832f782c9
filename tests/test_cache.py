"""A text is read once for each model."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_table, make_valid, spy_on
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import TrainingWarning, predict
from fastai_lp.cli import main
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder


@pytest.fixture
def texts_read(short_run, monkeypatch):
    """The texts that a run of quick puts through its encoders."""
    calls = spy_on(monkeypatch, Encoder, "compute")

    def run(df=None, **options):
        calls.clear()
        short_run(df, "quick", check=False, **options)
        return [text for _, texts, _ in calls for text in texts.text]

    return run


def test_more_labels_another_order_or_seed_read_nothing_twice(texts_read, monkeypatch):
    monkeypatch.setattr("fastai_lp.methods.plan._MOST_POOL", 100)
    monkeypatch.setattr("fastai_lp.methods.holdout._SAMPLE_ROWS", (40, 40))
    df = make_table(400, 400).drop_duplicates("text")
    first = texts_read(df.assign(label=df.label[:12]))
    assert len(first) == len(set(first)) and 140 < len(first) <= 100 + 40 + 12 + 3  # pool, unseen, labels, names
    second, newly_labeled = set(texts_read(df.assign(label=df.label[:30])[::-1], seed=5)), set(df.text[12:30])
    assert not second & set(first) and newly_labeled <= second | set(first) and len(second) <= len(newly_labeled)


def test_other_settings_or_a_changed_model_are_read_anew(texts_read, tiny, tmp_path):
    model = shutil.copytree(tiny(), tmp_path / "model")
    everything = texts_read(model=model)
    assert texts_read(model=model) == []
    assert texts_read(model=model, max_len=8) == texts_read(model=model, keep="start") == everything
    os.utime(model / "model.safetensors", (1, 1))
    assert texts_read(model=model) == everything


def test_a_warm_cache_gives_the_same_model_and_holds_no_text(short_run, cache_folder, tmp_path):
    cold, warm = (predict(short_run(out=tmp_path), make_valid()) for _ in range(2))
    pd.testing.assert_frame_equal(cold, warm, check_exact=True)
    [file] = cache_folder.iterdir()
    assert not any(text.encode() in file.read_bytes() for text in make_table().text)
    assert not list(tmp_path.rglob("*.sqlite"))


def test_no_cache_neither_reads_nor_writes_it(texts_read, tiny, cache_folder, tmp_path):
    make_table().to_csv(tmp_path / "t.csv", index=False)
    flags = f"--out {tmp_path / 'model'} --method quick --model {tiny()} --no-cache"
    assert main(["train", str(tmp_path / "t.csv"), *flags.split()]) == 0 and not list(cache_folder.iterdir())
    assert texts_read() == texts_read(cache=False) != []


def test_a_damaged_cache_is_named_and_the_run_goes_on(texts_read):
    FeatureCache().file.write_bytes(b"not a database" * 100)
    with pytest.warns(TrainingWarning, match="without the cache .*features-1.sqlite"):
        assert texts_read()


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 7)), max_size=15))
def test_past_its_size_it_drops_what_was_used_longest_ago(tmp_path_factory, steps):
    cache, recent = FeatureCache(max_bytes=30), []
    cache.file = Path(tmp_path_factory.mktemp("cache"), "features")
    for is_put, number in steps:
        key = bytes([number])
        cache.put({key: key * 10}) if is_put else cache.get([key])
        if is_put or key in recent:
            recent = [*(other for other in recent if other != key), key][-3:]
    assert cache.get([bytes([number]) for number in range(8)]) == {key: key * 10 for key in recent}
