import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import InputError
from fastai_lp.data.tables import as_frame, read_chunks

cells = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12) | st.sampled_from(["NA", "007"])


@given(
    st.lists(st.tuples(cells, cells), max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_cells_come_back_as_written(tmp_path_factory, rows, delimiter, encoding, zipped):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("text", "label"), *rows])
    file, data = tmp_path_factory.mktemp("t") / "table", text.getvalue().encode(encoding)
    file.write_bytes(gzip.compress(data) if zipped else data)
    assert list(pd.concat(read_chunks(file, rows=3)).itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"text,label\nhello, world,x\n", "line 2: 3 cells under a header of 2"),
        (b'text,label\n"open,x\nnext,y\n', "line 3"),
        (b"PK\x03\x04\0\0", "not a text file"),
        (gzip.compress(b"text\n" * 999)[:-9], "Can't read"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        as_frame(tmp_path / "t.csv")
