"""Exports as survey, ticket and labeling tools write them, and advice that works when it is followed."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sentencepiece
import threadpoolctl
from helpers import CASES, TOPICS, make_table, make_tagged, spy_on
from hypothesis import given
from hypothesis import strategies as st
from transformers import PreTrainedModel

from fastai_lp.all import InputError, TrainingWarning, read_table
from fastai_lp.corpus.cells import labels_in
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.tasks import make_task, report_on
from fastai_lp.estimator import FewLabelClassifier
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder
from fastai_lp.vote.features import on_one_thread

SEVERAL = {"multi_label": "|"}


@pytest.mark.parametrize(
    ("name", "options", "rows", "labeled", "labels"),
    [
        ("onehot_list.jsonl", SEVERAL, 21, 21, 27),
        ("label_studio_multi.csv", SEVERAL, 21, 21, 27),
        ("bracket_list.csv", SEVERAL, 21, 21, 27),
        ("fasttext_multi.txt", SEVERAL, 21, 21, 27),
        ("jira.csv", SEVERAL | {"text_col": "Summary"}, 21, 21, 27),
        ("surveymonkey_ticks.csv", SEVERAL, 21, 21, 27),
        ("prodigy_each_label.jsonl", SEVERAL, 9, 9, None),
        ("label_studio_none.json", SEVERAL, 10, 8, None),
        *((name, {}, 24, 18, 18) for name in ("qualtrics.csv", "surveymonkey.csv")),
        *((name, {}, 24, 24, 24) for name in ("nlu.yml", "nlu.json", "chat.jsonl")),
    ],
)
def test_each_gives_its_three_classes(name, options, rows, labeled, labels):
    corpus = read_corpus(CASES / name, **options).corpus
    assert (len(corpus.classes), len(corpus), len(corpus.labels)) == (3, rows, labeled)
    assert labels in (None, corpus.counts.sum())


@pytest.mark.parametrize(
    "name", ["doccano_hash.csv", "jira.csv", "fasttext_multi.txt", "label_studio_multi.csv", "surveymonkey_ticks.csv"]
)
def test_the_advice_to_split_works_when_it_is_followed(name):
    options = {"text_col": "Summary"} if name == "jira.csv" else {}
    try:
        advice = " ".join(read_corpus(CASES / name, **options).findings)
    except InputError as error:
        advice = str(error)
    corpus = read_corpus(CASES / name, multi_label=re.search("--multi-label '(.)'", advice)[1], **options).corpus
    assert (corpus.classes, corpus.counts.sum()) == (["hygiene", "price", "staff"], 27)


WRITERS = [
    json.dumps,
    repr,
    "|".join,
    tuple,
    np.array,
    lambda names: str(np.array(names)),
    lambda names: f"[{', '.join(names)}]",
]
WRITERS += [lambda names: json.dumps({"choices": names}), lambda names: "|".join(f"[{name}]" for name in names)]


@given(
    st.lists(st.sampled_from(["high price", "staff", "P1", "café", "a-b"]), min_size=1, unique=True),
    st.sampled_from(WRITERS),
)
def test_a_cell_gives_its_labels_however_it_was_written(names, write):
    assert labels_in(write(names), "|") == names


def test_prodigys_one_question_and_labels_in_numbered_columns():
    assert read_corpus(CASES / "prodigy_one_label.jsonl").corpus.classes == ["accept", "reject"]
    df = pd.DataFrame({"text": list("abc"), "tag 1": ["w", "y", None], "tag 2": ["y", None, None]})
    assert read_corpus(df, label_col="tag 1,tag 2", **SEVERAL).corpus.items.iloc[:, 1].tolist() == ["w|y", "y", None]


def test_formulas_with_no_value_are_no_classes():
    with pytest.raises(InputError, match="no stored value"):
        read_corpus(CASES / "uncomputed.xlsx")


def test_a_pool_needs_no_label_column():
    corpus = read_corpus([make_table(30, 0, seed=1)[["text"]], make_table(9, 9)], label_col="label").corpus
    assert (len(corpus), len(corpus.labels)) == (39, 9)


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        (
            "mac-roman",
            [
                "Le café était très froid à l'arrivée",
                "J'ai été débité deux fois en février",
                "Où est ma commande ? Ça dépasse les bornes",
            ],
        ),
        (
            "cp1257",
            [
                "Siuntinys vėl vėluoja, prašau grąžinti pinigus",
                "Sąskaita už šį mėnesį yra neteisinga",
                "Ačiū už greitą ir malonų aptarnavimą",
            ],
        ),
    ],
)
def test_rarer_encodings(tmp_path, encoding, texts):
    pd.DataFrame({"text": texts * 4}).to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
    given = encoding if encoding == "mac-roman" else None  # which is too rare to be guessed
    assert read_table(tmp_path / "t.csv", encoding=given).text.tolist() == texts * 4


def test_the_estimator_takes_minus_one_and_lists_and_lets_warnings_through(tiny):
    model, df = FewLabelClassifier("quick", model=tiny()), pd.read_csv(CASES / "minus_one.csv")
    with pytest.warns(TrainingWarning, match="can't read these texts"):
        assert model.fit(df.text, df.label).classes_.tolist() == [0, 1, 2]
    assert model.fit(make_table(12).text, [1, -1, -1] * 4).classes_.tolist() == [-1, 1]
    df = make_tagged(120, 80)
    y = [[name for name in cell.split("|") if name != "none"] if isinstance(cell, str) else None for cell in df.label]
    assert model.fit(df.text, y).classes_.tolist() == list(TOPICS) and model.score(df.text, y) > 0.7


def test_a_models_own_limit_is_named(tiny):
    corpus = read_corpus(make_table(9, 9).assign(text=lambda df: df.text + " iron" * 400)).corpus
    assert "this model's limit" in report_on(make_task(corpus, tiny(), max_len=2048).encode(corpus))[0]


def test_a_spoilt_cache_and_changed_weights_are_read_again(tiny, tmp_path):
    folder, corpus = shutil.copytree(tiny(), tmp_path / "encoder"), read_corpus(make_table(9, 9)).corpus

    def vectors():
        return (encoder := Encoder(make_task(corpus, folder), FeatureCache())), encoder.layers(corpus.texts)[-1].whole

    encoder, before = vectors()
    FeatureCache().put(
        {key: np.full(len(value) // 4, np.nan, np.float32).tobytes() for key, value in encoder._known.items()}
    )
    assert np.array_equal(vectors()[1], before)
    content = bytearray((file := folder / "model.safetensors").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 8000] = bytes(8000)
    file.write_bytes(content)
    shutil.copystat(f"{tiny()}/model.safetensors", file)
    assert not np.array_equal(vectors()[1], before)


def test_no_kernel_is_fetched_on_any_device(learner, monkeypatch):
    calls = spy_on(monkeypatch, PreTrainedModel, "set_use_kernels")
    learner()
    assert calls and not any(call[1] for call in calls)


def test_a_model_that_ships_only_a_sentencepiece_file_loads(tiny, tmp_path):
    folder = shutil.copytree(tiny("deberta"), tmp_path / "v3", ignore=shutil.ignore_patterns("token*"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"vocab_type": "spm"}))
    pieces = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "vocab_size": 40, "minloglevel": 2}
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    texts = iter(make_table().text)
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_prefix=folder / "spm", **pieces, **names)
    task = make_task(read_corpus(make_table()).corpus, folder)
    wanted = sentencepiece.SentencePieceProcessor(str(folder / "spm.model")).encode("apple lake")
    assert task.rows(pd.DataFrame({"text": ["apple lake"]}), labeled=False).tokens([0])[0][0].tolist() == [
        1,
        *wanted,
        2,
    ]


def test_the_vote_limits_the_blas_of_todays_wheels():
    def threads():
        return {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        assert on_one_thread()(threads)() == {1} and threads() == {2}


@pytest.mark.slow
def test_the_page_is_served_where_a_notebook_has_patched_asyncio(tiny, tmp_path):
    script = f"""import nest_asyncio, pandas, urllib.request
from fastai_lp.labeling.server import label
nest_asyncio.apply()
page = label(pandas.DataFrame({{"text": ["apple", "iron"]}}), "labels.csv", model={tiny()!r}, wait=False)
print(urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(page.url, timeout=30).status)
page.stop()"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.split()[-1:] == ["200"], done.stderr


def modules(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        ({"sentence_bert_config.json": {"do_lower_case": True}}, "do_lower_case"),
        ({"modules.json": modules("Transformer"), "chat_template.jinja": "{{ messages }}"}, "chat template"),
        (
            {
                "modules.json": modules("Transformer", "Pooling"),
                "Pooling/config.json": {"pooling_mode": "cls", "include_prompt": False},
            },
            "include_prompt",
        ),
        (
            {
                "modules.json": modules("Transformer", "Normalize", "Dense"),
                "Dense/config.json": {"in_features": 32, "out_features": 4},
            },
            "Normalize before Dense",
        ),
    ],
)
def test_a_setting_that_is_not_applied_is_named(tiny, tmp_path, files, setting):
    folder = shutil.copytree(tiny(), tmp_path / "encoder")
    for name, content in (files | {"config_sentence_transformers.json": {"prompts": {"query": "some "}}}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    with pytest.warns(TrainingWarning, match=setting):
        assert make_task(read_corpus(make_table()).corpus, folder).prefix == "some "


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("modules.json", modules("StaticEmbedding"), "StaticEmbedding"),
        ("modules.json", modules("Router"), "Router"),
        ("config.json", {"model_type": "clip"}, "text_config"),
    ],
)
def test_other_kinds_of_model_are_refused_by_name(tmp_path, file, content, cause):
    (tmp_path / file).write_text(json.dumps(content))
    with pytest.raises(InputError, match=cause):
        make_task(read_corpus(make_table()).corpus, tmp_path)
