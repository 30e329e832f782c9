"""A file as people save it reads the same as a clean one."""

import csv
import gzip
import io
import json
import subprocess
import sys
import zipfile

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from helpers import listed
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import InputError, read_table
from fastai_lp.io import sources
from fastai_lp.io.tables import read_chunks
from fastai_lp.io.writing import write_chunks

ROWS = [["Café, s'il vous plaît", "007"], ['He said "NA"; twice', "NA"], ["None", ""], ["=1+1", "null"]]
CLEAN = pd.DataFrame(ROWS, columns=["text", "label"])

cells = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12) | st.sampled_from(["NA", "007"])
tables = st.lists(st.tuples(cells, cells).filter(lambda row: "".join(row).strip()), min_size=1, max_size=8)


@given(
    tables,
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.sampled_from([[], [["Export of 3 March, by team"], []], [["Text", ""], ["", ""]]]),
    st.sampled_from([("text", "label"), (" Text", "LABEL ")]),
)
def test_cells_come_back_as_written(tmp_path_factory, rows, delimiter, encoding, zipped, title, header):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([*title, header, *rows[:1], ["", ""], [], *rows[1:], ["", ""]])
    file, data = tmp_path_factory.mktemp("t") / "table", text.getvalue().encode(encoding)
    file.write_bytes(gzip.compress(data) if zipped else data)
    assert listed(pd.concat(read_chunks(file, rows=3))) == rows


ALPHABETS = {
    "cp1250": ["Zásilka nedorazila", "Účtováno dvakrát", "Nemůžu se přihlásit", "Děkuji, už to běží"],
    "cp1251": ["Посылка не пришла", "Списали дважды", "Не могу войти, помогите"],
    "cp1252": ["Le colis n’est pas arrivé", "Grüße aus München", "¿Dónde está mi pedido, señor?", "Ça coûte 5 €"],
    "shift_jis": ["荷物が届きません", "二重に請求されました", "ログインできません"],
    "gbk": ["包裹还没有到", "被扣了两次钱", "无法登录，请帮忙"],
}


@given(
    st.sampled_from([*ALPHABETS]).flatmap(lambda name: st.tuples(st.just(name), st.permutations(ALPHABETS[name]))),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, "utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
)
def test_short_files_in_each_dialect_and_encoding(tmp_path_factory, language, delimiter, quoting, end, unicode):
    (legacy, texts), text = language, io.StringIO()
    rows = [(cell, f"l{i}") for i, cell in enumerate(texts)]
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=end).writerows([("text", "label"), *rows])
    (file := tmp_path_factory.mktemp("t") / "t.csv").write_bytes(text.getvalue().encode(unicode or legacy))
    assert listed(read_table(file, encoding=unicode or legacy)) == rows
    try:
        assert listed(read_table(file)) == rows
    except InputError as error:  # so few Czech words may leave chardet in doubt
        assert (unicode or legacy) == "cp1250" and "--encoding" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_large_file_whose_first_accent_is_on_its_last_line(tmp_path, capsys, encoding):
    content = "text,label\n" + f"{'the parcel is late ' * 20},a\n" * 15_000 + "Grüße aus dem Café,b\n"
    (tmp_path / "t.csv").write_bytes(content.encode(encoding))
    assert read_table(tmp_path / "t.csv").text.iloc[-1] == "Grüße aus dem Café"
    assert ("is read as" in capsys.readouterr().out) == (encoding != "utf-8")


@pytest.mark.parametrize("suffix", ["xls", "ods"])
def test_other_kinds_of_workbook(tmp_path, suffix):
    rows, file = [["text", "label"], *ROWS[:3], ["Hello", 7]], tmp_path / f"t.{suffix}"
    if suffix == "ods":
        pd.DataFrame(rows).to_excel(file, header=False, index=False)
    else:
        sheet = (book := xlwt.Workbook()).add_sheet("Data")
        for (i, j), cell in np.ndenumerate(np.array(rows, dtype=object)):
            sheet.write(i, j, cell)
        book.save(file)
    assert listed(read_table(file)) == list(map(tuple, rows[1:]))


@pytest.mark.filterwarnings("ignore:.*formulas")
@given(tables, st.sampled_from(["csv", "tsv.gz", "jsonl", "json", "json.gz", "parquet", "xlsx"]))
def test_what_is_written_is_read_back(tmp_path_factory, rows, suffix):
    file, df = tmp_path_factory.mktemp("t") / f"table.{suffix}", pd.DataFrame(rows, columns=["text", "label"])
    write_chunks([df[:1], df[1:]], file)
    assert listed(read_table(file)) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mac.csv", CLEAN.to_csv(index=False, lineterminator="\r").encode()),
        ("windows.csv", b"sep=;\r\n" + CLEAN.to_csv(index=False, sep=";").encode("cp1252")),
        ("joined.csv", (CLEAN[:2].to_csv(index=False) + CLEAN[2:].to_csv(index=False)).encode()),
        ("unicode.txt", CLEAN.to_csv(index=False, sep="\t").encode("utf-16")),
        ("wrapped.json", json.dumps({"version": 1, "data": CLEAN.to_dict("records")}, indent=1).encode()),
        ("lists.json", json.dumps(CLEAN.to_dict("list")).encode()),
        ("lines.json", CLEAN.to_json(orient="records", lines=True).encode("utf-8-sig")),
        ("array.jsonl", CLEAN.to_json(orient="records").encode()),
        *((f"{orient}.json", CLEAN.to_json(orient=orient).encode()) for orient in ("columns", "split", "index")),
        ("no_extension", gzip.compress(CLEAN.to_parquet())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_usual_layouts(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    pd.testing.assert_frame_equal(read_table(tmp_path / name), CLEAN)


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("t.txt", b"Hello, world\n\nWhat is it?\r\n", [("Hello, world",), ("What is it?",)]),
        ("t.txt", b"[urgent] call me back\nok\n", [("[urgent] call me back",), ("ok",)]),
        ("t.txt", b"__label__a One\nTwo\n__label__a __label__b 3\n", [("One", "a"), ("Two", ""), ("3", ["a", "b"])]),
        (
            "t.label",
            b"LOC:city Which of the cities has the best caf\xe9 ?\n",
            [("Which of the cities has the best café ?", "LOC", "LOC:city")],
        ),
        ("t.tsv", b'text\tlabel\n"Hi" she said\ta\n5" disk\tb\n', [('"Hi" she said', "a"), ('5" disk', "b")]),
        ("t.csv", b"text\nHello, world\nBye\n", [("Hello, world",), ("Bye",)]),
        ("t.csv", b'text, label\n"a, b", x\n', [("a, b", "x")]),
        ("t.csv", b"Umfrage\nFrage;Thema\nWie, wo?;a\nWann?;b\n", [("Wie, wo?", "a"), ("Wann?", "b")]),
        ("t.jsonl", b'{"text": "a"}\n\n{"label": 1, "text": "b\\ud83d"}\n', [("a", None), ("b?", 1)]),
    ],
)
def test_lines_and_loose_files(tmp_path, name, content, rows):
    (tmp_path / name).write_bytes(content)
    assert listed(read_table(tmp_path / name)) == rows


def test_a_workbook_with_notes_a_title_numbers_and_an_uncomputed_formula(tmp_path, capsys):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Tickets"], [], ["Text", "Label"], ["=what?", 1], [], [42, 7], ["NA", None]]:
        sheet.append(row)
    sheet["B6"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert listed(read_table(tmp_path / "t.xlsx")) == [("=what?", 1), (42, "007"), ("NA", "")]
    assert "sheet 'Data'" in capsys.readouterr().out
    with pytest.raises(InputError, match="choose from 'Sheet', 'Data'"):
        read_table(tmp_path / "t.xlsx", sheet="data2")


def test_standard_input_a_folder_and_a_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.to_csv(index=False).encode()))))
    pd.testing.assert_frame_equal(read_table("-"), CLEAN)
    for folder in ("ham", "unsup"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.txt").write_text("Hi")
    assert read_table(tmp_path).label.fillna("").tolist() == ["ham", ""]
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    dataset = datasets.Dataset.from_dict({"text": list("abc"), "label": [1, -1, 0]}, features)
    assert read_table(dataset.select([2, 1])).label.fillna("").tolist() == ["neg", ""]
    with pytest.raises(InputError, match="Pick one of 'train'"):
        read_table(datasets.DatasetDict(train=dataset))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"text,label\nhello, world,x\n", "line 2: 3 cells under a header of 2"),
        ("t.csv", b'text,label\n"open,x\nnext,y\n', "line 3"),
        ("t.csv", b"Win,spam\nHi,ham\nBuy,spam\n", "no header"),
        ("t.csv", b"\x89PNG\0\0", "not a text file"),
        ("t.csv", gzip.compress(b"text\n" * 999)[:-9], "damaged"),
        ("t.xlsx", b"PK\x03\x04\0\0", "not a whole Excel"),
        ("t.xls", b"\xd0\xcf\x11\xe0", "save it as a plain .xlsx"),
        ("t.parquet", CLEAN.to_parquet()[:-20], "not a whole Parquet"),
        ("t.jsonl", b'{"text": "a"}\n{"text": \n', "line 2: not valid JSON"),
        ("t.json", b"[" * 100_000, "too deep"),
        ("t.json", b"[1, 2]", "Give each row as"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def zipped(block, times, head=b"text,label\n"):
    """Gzip members join up, so a huge content is quick to make."""
    return gzip.compress(head) + gzip.compress(block) * times


def huge_workbook():
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(2**29 + 1))
    return content.getvalue()


def repeated_parquet():
    column = pd.Categorical.from_codes([0] * 3000, ["a" * 2**20])
    return pd.DataFrame({"text": column}).to_parquet()


PAST_A_LIMIT = {
    "characters in a cell": lambda: zipped(b"a" * 2**20, 65),
    "characters in a cell. Look for an unclosed": lambda: zipped(b"a" * 2**20 + b"\n", 65, b'text,label\n"'),
    "bytes unzipped": lambda: zipped(b"a" * 2**24, 129),
    "lines unzipped": lambda: zipped(b"a,b\n" * 2**20, 20),
    "columns": lambda: zipped(b"ab," * 2**20, 20, b"text,label,"),
    "bytes of JSON": lambda: zipped(b'"abcde",' * 2**17, 129, b"["),
    "bytes in a workbook": huge_workbook,
    "bytes unpacked": repeated_parquet,
    "classes": lambda: b"text,label\n" + b"".join(b"a,%d\n" % i for i in range(10_001)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
@pytest.mark.parametrize("limit", PAST_A_LIMIT)
@pytest.mark.slow
def test_input_past_a_limit_is_refused_within_2_gb(tmp_path, limit):
    (tmp_path / "table").write_bytes(PAST_A_LIMIT[limit]())
    code = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
from fastai_lp.corpus.labels import find_classes
from fastai_lp.io.tables import read_table
find_classes(read_table(sys.argv[1]).label)
"""
    error = subprocess.run([sys.executable, "-c", code, tmp_path / "table"], capture_output=True, text=True).stderr
    assert "past the limit" in error.splitlines()[-1] and limit in error.splitlines()[-1]


def test_a_text_of_5_mb_is_truncated(loaders, tmp_path):
    text = "iron " * 2**20 + "lake"
    assert len(text) < sources.MAX_CELL
    pd.DataFrame({"text": [text, "sea"], "label": ["a", "b"]}).to_csv(tmp_path / "t.csv", index=False)
    for keep, last in [("start", "iron"), ("ends", "lake")]:
        rows = loaders(tmp_path / "t.csv", max_len=9, keep=keep).train_ds
        assert rows.task.tokenizer.decode(rows.tokens([0])[0][0]).split() == ["iron"] * 6 + [last]


def test_excel_output_holds_no_formula_and_csv_is_escaped(tmp_path):
    df = pd.DataFrame({"=head": ["=1+1", "@SUM(A1)", "-5", "http://localhost/"], "n": [1, 2.5, True, 10**17]})
    write_chunks([df], tmp_path / "t.xlsx")
    texts = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in texts] == [(text, "s") for text in ["=head", *df["=head"]]]
    assert read_table(tmp_path / "t.xlsx").n.tolist() == [1, 2.5, True, str(10**17)]
    write_chunks([df], tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["'=head"].tolist()[:3] == ["'=1+1", "'@SUM(A1)", "-5"]
    with pytest.raises(InputError, match="does not fit in Excel"):
        write_chunks([pd.DataFrame({"text": ["a" * 40_000]})], tmp_path / "t.xlsx")
    assert len(read_table(tmp_path / "t.xlsx")) == 4
