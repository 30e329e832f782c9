import inspect

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, make_valid, watch
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import InputError, PiModel, SemiSupervisedDataLoaders
from fastai_lp.callback.batches import MixedSampler
from fastai_lp.corpus.labels import UNLABELED, draw_labeled
from fastai_lp.corpus.options import TABLE_OPTIONS
from fastai_lp.data.tokenizers import SubwordTokenizer


@given(st.integers(2, 60), st.integers(0, 60), st.integers(1, 20), st.floats(0.01, 1), st.booleans(), st.integers(0, 9))
def test_batches_have_the_stated_share_and_an_epoch_covers_the_labels(n_lab, n_unl, bs, frac, balanced, seed):
    targets = np.random.default_rng(seed).permutation([0, *[1] * (n_lab - 1), *[UNLABELED] * n_unl])
    sampler = MixedSampler(targets, bs, frac, balanced, seed)
    batches = np.array([sampler.rows(step) for step in range(sampler.covering_steps())])
    share = max(1, round(bs * frac)) if n_unl else bs
    assert batches.shape[1] == bs
    assert (targets[batches[:, :share]] != UNLABELED).all() and (targets[batches[:, share:]] == UNLABELED).all()
    assert set(batches[:, :share].ravel()) == set(np.flatnonzero(targets != UNLABELED))
    if balanced:
        assert np.ptp(np.bincount(targets[batches[:, :share].ravel()])) <= 1
    if share < bs:
        assert np.ptp(np.bincount(batches[:, share:].ravel(), minlength=len(targets))[targets == UNLABELED]) <= 1


@pytest.mark.parametrize(
    ("labeled", "blank", "words", "steps"), [(150, 20_000, 5, 50), (10_000, 100, 5, 417), (100, 20_000, 100, 32)]
)
def test_the_default_epoch_is_bounded(loaders, labeled, blank, words, steps):
    df = pd.DataFrame({"text": "sea " * words, "label": ["a", "b"] * (labeled // 2) + [None] * blank})
    dls = loaders(df, bs=None, epoch_steps=None)
    assert labeled / dls.n_labeled <= len(dls.train) == steps


@given(st.lists(st.integers(0, 3), min_size=4, max_size=60), st.integers(1, 60), st.booleans())
def test_drawn_labels_are_as_even_as_the_classes_allow(targets, count, per_class):
    targets = np.array(targets)
    drawn = draw_labeled(targets, count, 0, per_class)
    assert drawn.sum() == min(count, len(targets))
    got, have = np.bincount(targets[drawn], minlength=4), np.bincount(targets, minlength=4)
    assert not per_class or ((got == have) | (got >= got.max() - 1)).all()


@pytest.mark.parametrize("start_epoch", [0, 1])
def test_row_ids_name_the_rows_whatever_the_index(learner, start_epoch):
    df = make_table().sample(frac=1, random_state=0).set_axis(["same"] * 90)
    learn = learner(df)
    batches = watch("after_batch", lambda learn: (learn.mixed_batches.inputs, learn.mixed_batches.row_ids))
    learn.fit(2, cbs=[PiModel(), batches], start_epoch=start_epoch)
    assert len(batches.seen) == 10 * (2 - start_epoch)
    for (ids, mask, _), rows in batches.seen:
        texts = [learn.dls.task.tokenizer.decode(row[real == 1].tolist()) for row, real in zip(ids, mask, strict=True)]
        assert texts == df.text.iloc[rows.tolist()].tolist()


def test_a_resumed_fit_and_a_second_fit_go_on_through_the_rows(learner):
    def rows_of(*fits):
        learn, rows = learner(), watch("after_batch", lambda learn: learn.mixed_batches.row_ids.tolist())
        for epochs, start in fits:
            learn.dls.one_batch()
            learn.fit(epochs, cbs=rows, start_epoch=start)
        return rows.seen

    whole = rows_of((2, 0))
    assert whole[:10] != whole[10:]
    assert rows_of((2, 1)) == whole[10:]
    assert rows_of((1, 0), (1, 0)) == whole


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["b", "a", None, " ", "a ", ""], ["a", "b"]),
        ([10, 2, None, np.nan, 2, None], [2, 10]),
        (pd.array([1, 0, None, None, 0, None], dtype="Int64"), [0, 1]),
        (pd.Categorical(["y", "x", None, None, "x", None], categories=["x", "y", "unused"]), ["x", "y"]),
        ([True, False, None, None, False, None], [False, True]),
        (["1.0", "007", "", "", "007", ""], ["007", "1"]),
    ],
)
def test_kinds_of_label(learner, labels, classes):
    learn = learner(make_table(6, 6).assign(label=labels))
    assert [(c, type(c)) for c in learn.dls.vocab] == [(c, type(c)) for c in classes]
    assert learn.dls.train_ds.targets.tolist() == [1, 0, UNLABELED, UNLABELED, 0, UNLABELED]
    assert type(learn.predict("iron")[0]) is type(classes[0])


def test_labels_are_held_out_only_on_request_and_no_class_is_emptied(loaders):
    assert len(loaders().valid_ds) == 0 and loaders().train_ds.is_labeled.sum() == 12
    copied = loaders(pd.concat([make_table(labeled=30)] * 3), valid_pct=0.3)
    assert len(copied.valid_ds) == 27 and not copied.valid_ds.texts.text.isin(copied.train_ds.texts.text).any()
    dls = loaders(make_table(labeled=6), valid_pct=0.9)
    assert sorted(dls.valid_ds.targets) == sorted(dls.train_ds.targets[dls.train_ds.is_labeled]) == [0, 1, 2]


def test_each_row_is_tokenised_once(learner, monkeypatch):
    seen, encode = [], SubwordTokenizer.encode
    monkeypatch.setattr("fastai_lp.data.tasks._sample", lambda texts: [])  # the look for unknown tokens
    monkeypatch.setattr(SubwordTokenizer, "encode", lambda self, t, *a, **k: seen.extend(t) or encode(self, t, *a, **k))
    learner(make_table(30), valid_df=make_valid(9)).fit(3, cbs=PiModel())
    assert sum(map(bool, seen)) == 39


@pytest.mark.parametrize("unsup", ["train/unsup", "unsup"])
def test_from_folder_reads_both_imdb_layouts(tiny, tmp_path, unsup):
    for name in ["train/pos", "train/neg", "test/pos", unsup]:
        (tmp_path / name).mkdir(parents=True)
        for i in range(2):
            (tmp_path / name / f"{i}.txt").write_text(f"{name} {i}")
    dls = SemiSupervisedDataLoaders.from_folder(tmp_path, valid="test", model=tiny())
    assert dls.train_ds.items.label.tolist() == ["neg", "neg", "pos", "pos", None, None]
    assert dls.valid_ds.items.text.tolist() == ["test/pos 0", "test/pos 1"]


def test_from_csv_with_more_unlabeled_rows_whose_labels_are_ignored(tiny, tmp_path):
    make_table().to_csv(tmp_path / "t.csv.gz", index=False)
    dls = SemiSupervisedDataLoaders.from_csv(tmp_path / "t.csv.gz", unlabeled_df=make_valid(), model=tiny())
    assert (len(dls.train_ds), dls.train_ds.is_labeled.sum()) == (120, 12)


def test_the_loaders_take_the_tables_options_but_no_hints(loaders):
    shown = inspect.signature(SemiSupervisedDataLoaders.from_df).parameters
    assert list(shown)[:3] == ["df", "text_col", "label_col"] and set(TABLE_OPTIONS) - set(shown) == {"hint_col"}
    assert list(loaders(map="metal=fruit").vocab) == ["fruit", "water"]
    for unknown in ("hint_col", "batch_size"):
        with pytest.raises(TypeError, match=unknown):
            loaders(**{unknown: "label"})


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "lstm"])
def test_empty_missing_and_overlong_texts_are_classified(learner, family):
    learn = learner(family=family, max_len=1000)
    probs, _ = learn.get_preds(dl=learn.dls.test_dl(["", None, "iron " * 100_000]))
    assert probs.shape == (3, 3) and probs.isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"text_col": "body"}, "no column 'body'; it has 'text', 'label'"),
        ({"df": make_table(labeled=1)}, "Every label is 'fruit'"),
        ({"df": make_table(labeled=0)}, "No row has a label"),
        ({"df": make_table()[:0]}, "no rows"),
        ({"df": make_table(2, 2).assign(label=[["a"], ["a", "b"]])}, "one label at most"),
        ({"valid_df": make_valid().assign(label="new")}, "No validation row has one of the labels 'fruit'"),
        ({"valid_df": make_valid(), "valid_pct": 0.2}, "give one"),
        ({"valid_pct": 0.01}, "is no row"),
        ({"labeled_frac": 0}, "labeled_frac is 0"),
        ({"bs": 0}, "bs is 0"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_input_names_its_cause(loaders, change, message):
    with pytest.raises(InputError, match=message):
        loaders(**change)
