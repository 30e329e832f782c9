"""Arrow reads, writes and splits a block at a time, with the results that Python gives a row at a time."""

import csv
import io
import string
import sys
import warnings
from contextlib import redirect_stdout
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tokenizers
from helpers import make_table
from hypothesis import given, settings
from hypothesis import strategies as st

from fastai_lp.all import Classifier, InputError, predict_file
from fastai_lp.data.tokenizers import SubwordTokenizer
from fastai_lp.io import grids
from fastai_lp.io.tables import read_chunks
from fastai_lp.io.writing import delimited, escaped
from fastai_lp.runtime import static

PIECES = ["a", "b c", " ", "\xa0", '"', '""', "'", "=", "-1", ",", ";", "\t", "\n", "\r\n", "\r", "\0", "\ufeff", "é"]
CELLS = st.lists(st.sampled_from([*PIECES, "text", "label", "```"]), max_size=4).map("".join)
FIELDS = CELLS.map(lambda cell: '"' + cell.replace('"', '""') + '"') | st.sampled_from(["", "x", 'x"y', "'=x"])
ODD_ROWS = [[""], ["text", "label"], ["```", ""], ["x"], ["x", "y", ""], ["x", "y", "z"], ['"x', "y"], ['"x"y', "z"]]
ROWS = st.one_of(*[st.lists(FIELDS, min_size=2, max_size=2)] * 6, st.sampled_from(ODD_ROWS))


def outcome(file, keep_empty):
    """The chunks or the error, and the notes and warnings."""
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(io.StringIO()) as notes:
        warnings.simplefilter("always")
        try:
            chunks = read_chunks(file, 7, keep_empty=keep_empty, encoding="utf-8")
            found = [(df.to_dict("split"), df.dtypes.tolist()) for df in chunks]
        except InputError as error:
            found = str(error)
    return found, notes.getvalue(), [str(each.message) for each in caught]


@settings(max_examples=150)
@given(st.lists(ROWS, max_size=12), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_blocks_give_the_rows_places_and_messages_of_lines(tmp_path_factory, rows, separator, end, keep_empty):
    rows = [["text", "label"], *([str(i), "x"] for i in range(104)), *rows, ["last", "row"]]
    file = tmp_path_factory.mktemp("blocks") / "t.csv"
    file.write_bytes("".join(separator.join(row) + end for row in rows).encode())
    by_line = outcome(file, keep_empty)
    with patch.object(grids, "_BLOCK", 24):
        assert outcome(file, keep_empty) == by_line


def test_arrow_takes_the_blocks_of_an_ordinary_file(tmp_path, monkeypatch):
    df = pd.DataFrame({"text": ['He said, "no"', "two\nlines", "=1+1", ""] * 500, "label": "x", "id": "007"})
    (file := tmp_path / "t.csv").write_text("text,label,id\n" + delimited(df, ",", escape=True))
    monkeypatch.setattr(grids, "_BLOCK", 1000)
    tables, read = [], grids._plain_table
    with patch.object(grids, "_plain_table", side_effect=lambda *given: tables.append(read(*given)) or tables[-1]):
        assert pd.concat(read_chunks(file), ignore_index=True).equals(df)
    assert sum(table is not None for table in tables) > len(tables) / 2


@given(
    st.lists(st.tuples(CELLS.filter(lambda cell: "\r" not in cell), st.floats(), st.integers(-9, 9)), max_size=9),
    st.sampled_from(",\t"),
    st.sampled_from([1, 3]),
)
def test_columns_are_written_as_python_writes_rows(rows, separator, width):
    rows, wanted = [row[:width] for row in [*rows, (None, 0.00001, 1)]], io.StringIO()
    cells = ([None if pd.isna(cell) else escaped(cell) for cell in row] for row in rows)
    csv.writer(wanted, delimiter=separator, lineterminator="\n").writerows(cells)
    for dtype in (None, object):
        assert delimited(pd.DataFrame(rows, dtype=dtype), separator, escape=True) == wanted.getvalue()


def test_arrow_and_python_know_the_same_spaces():
    characters = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]
    assert pa.array(characters).filter(pc.utf8_is_space(characters)).to_pylist() == [*filter(str.isspace, characters)]


@pytest.fixture(scope="module", params=["intfloat/e5-small-v2", "distilbert/distilgpt2"])
def tokenizer(request):
    return SubwordTokenizer.load(request.param).backend


HARD = st.sampled_from(["[SEP]", "<|endoftext|>", "'s", "'LL", "##ing", "a" * 101, " ", "\x7f", "\u0a3b", "送餐"])
TEXTS = st.lists(HARD | st.text(string.printable) | st.text(st.characters(codec="utf-8")), max_size=8).map("".join)


@given(st.lists(TEXTS, max_size=8))
def test_tokie_changes_no_token(tokenizer, texts):
    assert static.twin_of(tokenizer) is not None
    with patch.object(static, "_MANY_WORDS", 0):
        tokens = static.token_ids(tokenizer, texts, 10**4, "start")
    for text, start, length in zip(texts, tokens.starts, tokens.lengths, strict=True):
        wanted = tokenizer.encode([f" {word}" for word in text.split()], is_pretokenized=True, add_special_tokens=False)
        assert tokens.values[start : start + length].tolist() == wanted.ids


def test_a_tokenizer_that_tokie_misreads_or_refuses_has_no_twin(tokenizer, exports):
    changed = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    changed.normalizer = tokenizers.normalizers.Replace("s", "z")
    assert static.twin_of(changed) is None
    assert static.twin_of(tokenizers.Tokenizer.from_file(str(exports / "static/tokenizer.json"))) is None


def test_long_texts_are_read_in_halves_with_the_same_result(exports, monkeypatch):
    model, texts = Classifier(exports / "static"), make_table(37).text
    whole = model.predict_proba(texts)
    monkeypatch.setattr(static, "_CHARACTERS_AT_ONCE", 10)
    assert model.predict_proba(texts) == pytest.approx(whole, abs=1e-5)


@pytest.mark.parametrize("out", ["found.parquet", "parts/"])
def test_chunks_side_by_side_keep_their_order(exports, tmp_path, monkeypatch, out):
    make_table(3000).assign(id=np.arange(3000)).to_csv(file := tmp_path / "t.csv", index=False)
    predict_file(exports / "static", file, tmp_path / "whole.parquet")
    for name in ("static.StaticScorer.rows_at_once", "inference._FEWEST_READ", "batch.PART_ROWS"):
        monkeypatch.setattr(f"fastai_lp.runtime.{name}", 200)
    monkeypatch.setattr(pa, "cpu_count", lambda: 4)
    predict_file(exports / "static", file, f"{tmp_path}/{out}")
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / name) for name in (out, "whole.parquet")), atol=2e-4)
