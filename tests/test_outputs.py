"""With no flag, nothing is destroyed, no text becomes a formula, and none is shipped with a model."""

import csv
import io
import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import CASES, listed, make_table, make_valid
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from openpyxl.chart import BarChart
from test_ask import server  # noqa: F401  (a fixture)

from fastai_lp.all import (
    Classifier,
    InputError,
    compare,
    export_onnx,
    export_transformers,
    get_recipe,
    label,
    read_table,
    train,
)
from fastai_lp.cli import main, manual
from fastai_lp.io.outputs import OutputTable
from fastai_lp.io.writing import write_chunks
from fastai_lp.views.cache import FeatureCache

LABELS = b"text,label\nMy parcel is late,delivery\n"
FORMULAS = list(csv.reader((CASES / "formulas.csv").read_text().splitlines()))


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table(60, 24).to_csv("t.csv", index=False)
    make_valid().to_csv("test.csv", index=False)


@pytest.fixture
def writers(exports, tiny, server):  # noqa: F811
    """By command, the arguments that write a table; its file and then the output come after them."""
    server.behave = lambda handler, *_: handler.say("fruit")
    return {
        "predict": ["predict", exports / "static", "--out"],
        "discover": ["discover", "--groups", 1, "--out"],
        "ask": ["ask", "--llm", "m", "--url", server.url, "--classes", "fruit,metal", "--out"],
        "suggest": ["suggest", exports / "model", "--out"],
        "train": ["train", "--method", "quick", "--model", tiny(), "--out", "m", "--no-check", "--labels-out"],
    }


def write(arguments, out, *flags, source="t.csv"):
    at = 2 if arguments[0] in ("predict", "suggest") else 1
    return run(*arguments[:at], source, *arguments[at:], out, *flags)


TABLE_COMMANDS = ["predict", "discover", "ask", "suggest", "train"]


@pytest.mark.parametrize("command", TABLE_COMMANDS)
def test_a_command_replaces_its_own_output_alone(writers, capsys, command):
    Path("o.csv").write_bytes(LABELS)
    assert write(writers[command], "o.csv") == 2 and Path("o.csv").read_bytes() == LABELS
    assert "--overwrite" in capsys.readouterr().err
    assert write(writers[command], "o.csv", "--overwrite") == 0
    first = Path("o.csv").read_bytes()
    make_table(60, 24, seed=9).to_csv("t.csv", index=False)
    assert write(writers[command], "o.csv") == 0 and Path("o.csv").read_bytes() != first
    other = "suggest" if command == "predict" else "predict"
    assert write(writers[other], "o.csv") == 2
    Path("o.csv").write_bytes(corrected := Path("o.csv").read_bytes().replace(b"apple", b"apples"))
    assert write(writers[command], "o.csv") == 2 and Path("o.csv").read_bytes() == corrected
    Path("o.csv").chmod(0o444)
    assert write(writers[command], "o.csv", "--overwrite") == 2 and Path("o.csv").read_bytes() == corrected
    assert stat.S_IMODE(Path("o.csv").stat().st_mode) == 0o444


@pytest.mark.parametrize("command", ["predict", "discover", "ask", "train"])
def test_overwrite_replaces_the_columns_of_an_earlier_run(writers, command):
    assert write(writers[command], "o.csv") == 0
    assert write(writers[command], "again.csv", source="o.csv") == 2
    assert write(writers[command], "o.csv", source="o.csv") == 2
    columns = list(read_table("o.csv"))
    assert write(writers[command], "o.csv", "--overwrite", source="o.csv") == 0
    assert list(read_table("o.csv")) == columns


def save_workbook(name, chart=False, bold=False, header=("text", "label")):
    book = openpyxl.Workbook()
    book.active.append(header)
    book.active["A1"].font = openpyxl.styles.Font(bold=bold)
    if chart:
        book.create_chartsheet().add_chart(BarChart())
    book.save(name)


@pytest.mark.parametrize("command", TABLE_COMMANDS)
def test_workbooks_classes_and_parts_of_the_input_are_kept(writers, command):
    save_workbook("one.xlsx")
    save_workbook("chart.xlsx", chart=True)
    Path("classes.txt").write_text("fruit\nmetal\n")
    Path("lake").mkdir()
    OutputTable("lake/part-0.parquet", command.replace("train", "train --labels-out")).write([make_table(60, 24)])
    before = snapshot(Path())
    assert write(writers[command], "one.xlsx") == 2
    assert write(writers[command], "chart.xlsx", "--overwrite") == 2
    assert write(writers[command], "lake/part-0.parquet", source="lake") == 2
    classes = ["--classes", "classes.txt"] if command in ("ask", "suggest", "train") else []
    assert write(writers[command], "classes.txt", *classes) == 2
    assert snapshot(Path()) == before


def test_a_file_that_is_saved_during_the_run_is_kept():
    def slow_rows():
        Path("o.csv").write_bytes(LABELS)
        yield make_table()

    with pytest.raises(InputError, match="not as predict wrote it"):
        OutputTable("o.csv", "predict").write(slow_rows())
    assert Path("o.csv").read_bytes() == LABELS


def snapshot(folder):
    return {file: (file.read_bytes(), file.stat().st_mode) for file in folder.rglob("*") if file.is_file()}


OUR_NAMES = [
    *("classifier.json", "onnx.json", "static.json", "fastai_lp.json", "language_model.json", "evaluation.json"),
    *(
        "count.json",
        "drift.json",
        "_job.json",
        "report.html",
        "results.csv",
        "README.md",
        "predictions.csv",
        "runs/notes.json",
    ),
    *("part-00000-00000.parquet", "model.safetensors", "mistakes.csv"),
]
CONTENTS = st.binary(min_size=1) | st.sampled_from(
    [
        LABELS,
        b"text,prediction,confidence\nLate,delivery,0.9\n",
        b"text,group\nLate,1\n",
        b"text,hint\nLate,delivery\n",
        b'{"format_version": 1}x',
        b'{"format_version": 1, "written_by": "another program", "files": {}}',
        b"[]",
    ]
)


@pytest.fixture
def commands(writers, exports, tiny):
    """Every command that writes, up to its output; and whether that is a folder."""
    small = ["--model", tiny(), "--max-steps", 1]
    to_folder = [
        ["demo", "--out"],
        ["train", "t.csv", *small, "--out"],
        ["compare", "t.csv", *small, "--out"],
        ["pretrain", "t.csv", "--max-steps", 1, "--out"],
        ["predict", exports / "static", "t.csv", "--overwrite", "--out"],
        ["distill", exports / "model", "t.csv", "--out"],
        ["evaluate", exports / "static", "test.csv", "--out"],
        ["count", exports / "static", "t.csv", "--out"],
        ["drift", exports / "static", "t.csv", "--out"],
        ["export", exports / "model", "--onnx", "--out"],
        ["export", exports / "model", "--transformers", "--out"],
        ["label", "t.csv", "--out", "labels.csv", "--model-out"],
    ]
    to_file = [*writers.values(), ["label", "--out"]]
    assert {each[0] for each in to_folder + to_file} == set(all_commands()) - {"serve"}
    return to_folder, to_file


def all_commands():
    return [line.split("`")[1] for line in manual().splitlines() if line.startswith("## ")]


@pytest.mark.slow
def test_no_command_changes_a_byte_of_a_file_that_is_not_its_own(commands):
    to_folder, to_file = commands

    @settings(max_examples=25)
    @given(CONTENTS, st.sampled_from(OUR_NAMES), st.sampled_from(["csv", "tsv", "jsonl", "xlsx", "parquet", "txt"]))
    def check(content, name, suffix):
        with tempfile.TemporaryDirectory() as root:
            folder, file = Path(root) / "folder", Path(root) / f"file.{suffix}"
            (folder / name).parent.mkdir(parents=True)
            for each in (folder / name, file):
                each.write_bytes(content + b"!" * content.isspace())
            before = snapshot(Path(root))
            assert {run(*arguments, folder) for arguments in to_folder} == {2}
            refusing = [each for each in to_file if each[0] != "label" or content != LABELS]  # which it goes on with
            assert {write(arguments, file) for arguments in refusing} == {2}
            assert before.items() <= snapshot(Path(root)).items()

    check()


def test_the_files_that_come_beside_an_output_replace_none(writers, short_run):
    for name in ("o.csv.answers.jsonl", "m-review.csv"):
        Path(name).write_bytes(LABELS)
    assert write(writers["ask"], "o.csv") == 2
    for _ in range(2):
        short_run(None, "quick", out="m")
    assert Path("o.csv.answers.jsonl").read_bytes() == Path("m-review.csv").read_bytes() == LABELS
    assert sorted(map(str, Path().glob("*review.csv"))) == ["m-review.csv", "m.1-review.csv"]


def test_a_comparison_takes_classes_escapes_names_and_keeps_edited_results(tiny):
    make_table(60, 24).replace("water", "None").to_csv("t.csv", index=False)
    options = {"seeds": 1, "folds": 2, "model": tiny(), "classes": "None", "out": "c"}
    compare("t.csv", get_recipe("quick").replace(name="=quick"), **options)
    assert Path("c/results.csv").read_text().splitlines()[1].startswith("'=quick,")
    Path("c/results.csv").write_bytes(LABELS)
    compare("t.csv", "quick", **options)
    assert Path("c/results.1.csv").read_bytes() == LABELS and read_table("c/results.csv").method[0] == "quick"


def test_a_report_that_someone_has_edited_is_kept(exports):
    for _ in range(2):
        assert run("evaluate", exports / "static", "test.csv", "--out", "scores") == 0
        Path("scores/mistakes.csv").write_bytes(LABELS)
    assert Path("scores/mistakes.1.csv").read_bytes() == LABELS


@pytest.mark.parametrize(
    ("first", "second", "column", "is_same_task"),
    [
        ("abc", "abd", "topic", True),
        ("abc", "xyz", "label", False),
        (["a", "b", "other"], ["x", "y", "other"], "label", False),
        ([0, 1, 1], [0, 1, 1], "label", True),
        ([0, 1, 1], [0, 1, 1], "is_urgent", False),
    ],
)
def test_a_model_of_another_task_needs_overwrite(short_run, first, second, column, is_same_task):
    def fit(classes, name, **options):
        df = make_table(30, 30).assign(label=list(classes) * 10).rename(columns={"label": name})
        short_run(df, "supervised", label_col=name, max_steps=1, check=False, out="m", **options)

    fit(first, "label")
    if not is_same_task:
        before = snapshot(Path("m"))
        with pytest.raises(InputError, match="another task"):
            fit(second, column)
        assert snapshot(Path("m")) == before
    fit(second, column, overwrite=not is_same_task)
    assert set(Classifier.load("m").classes) == set(second)


def test_exports_and_the_page_spare_another_tasks_model(short_run, exports, capsys):
    short_run(make_table(30, 30).assign(label=list("xyz") * 10), "supervised", max_steps=1, check=False, out="xyz")
    shutil.copytree(exports, "ours")
    export_transformers("ours/model", "ours/plain")
    for arguments in (
        ["export", "xyz", "--onnx", "--out", "ours/onnx"],
        ["export", "xyz", "--transformers", "--out", "ours/plain"],
        ["distill", "xyz", "t.csv", "--out", "ours/static"],
        ["label", "t.csv", "--out", "labels.csv", "--model-out", "xyz"],
    ):
        assert run(*arguments) == 2 and "another task" in capsys.readouterr().err


def test_a_read_only_model_is_never_replaced(short_run, exports):
    shutil.copytree(exports / "model", "m")
    Path("m/model.safetensors").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        short_run(None, "quick", out="m", overwrite=True)


def test_the_page_refuses_a_formatted_workbook_and_goes_on_with_its_own(tiny):
    save_workbook("labels.xlsx", bold=True, header=("text", "label", "suggested_by"))
    before = Path("labels.xlsx").read_bytes()
    with pytest.raises(InputError, match="formatting"):
        label("t.csv", "labels.xlsx", model=tiny(), wait=False)
    assert Path("labels.xlsx").read_bytes() == before
    write_chunks([make_table(3, 3).assign(n=[1, 2.5, None], suggested_by="fastai_lp")], "own.xlsx")
    label("t.csv", "own.xlsx", model=tiny(), wait=False).stop()
    assert read_table("own.xlsx").n[:3].tolist() == [1, 2.5, ""]


@pytest.mark.parametrize("command", TABLE_COMMANDS)
def test_formulas_stay_text_and_numbers_numbers(writers, command):
    rows = pd.DataFrame(FORMULAS[1:], columns=FORMULAS[0])
    pd.concat([rows, make_table(12, 12)]).to_json("t.jsonl", orient="records", lines=True)

    def written(name, *flags):
        assert write(writers[command], name, *flags, source="t.jsonl") == 0
        lines = Path(name).read_text("utf-8-sig").splitlines()
        return {tuple(row[:2]) for row in csv.reader(lines, delimiter="\t" if name.endswith("tsv") else ",")}

    raw = set(map(tuple, FORMULAS[1:]))
    safe = {(f"'{text}", change.replace("=", "'=")) for text, change in raw}
    for name in ("o.csv", "o.tsv"):
        assert safe <= written(name)
        assert raw <= set(listed(read_table(name)[["text", "change"]]))
    assert raw <= written("raw.csv", "--no-escape-formulas")
    written("o.jsonl")
    assert set(rows.text) <= {json.loads(line)["text"] for line in Path("o.jsonl").read_text().splitlines()}


def test_standard_output_is_escaped_too(exports, capsys):
    assert run("predict", exports / "static", CASES / "formulas.csv") == 0
    out, err = capsys.readouterr()
    assert [row[1] for row in csv.reader(io.StringIO(out))] == ["change", "-2", "+3.5", "0", "'=A1"] and not err


@pytest.mark.parametrize("number", ["-2", "+3.5", "-1e-05", "-1.234,5", "-1 234,5", "-5%", "-"])
def test_a_number_is_not_escaped(number, capsys):
    write_chunks([pd.DataFrame({"n": [number, "+44 20 7946 0958"]})], "-")
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:] == [[number], ["'+44 20 7946 0958"]]


@given(st.lists(st.text("'=+-@ \t\na1.,", max_size=6), min_size=1, max_size=5), st.sampled_from(["csv", "tsv"]))
@example(["\n"], "tsv")
def test_our_readers_get_back_whatever_was_written(cells, suffix):
    separator = "," if suffix == "csv" else "\t"
    assume(not any(cell.count(separator) > 1 and "\n" in cell for cell in cells))  # its lines may look like rows
    df = pd.DataFrame({"text": "a text", "label": "a label", "=note": cells})
    with tempfile.TemporaryDirectory() as folder:
        write_chunks([df], file := Path(folder) / f"t.{suffix}")
        assert read_table(file).to_dict("list") == df.to_dict("list")


@pytest.mark.slow
def test_no_text_is_in_a_models_folder_or_its_exports(tiny):
    df = make_table(300, 200).drop_duplicates("text", ignore_index=True).rename(columns={"text": "ticket"})
    df.loc[:11, "label"] = df.label[:12].map({"fruit": "metal", "metal": "water", "water": "fruit"})
    df = df.assign(key=df.ticket + " again", hint=df.ticket[0])  # named as ids are; and a hint that quotes
    train(df, "quick", model=tiny(), text_col="ticket", hint_col="hint", out="m")
    export_onnx("m")
    export_transformers("m", texts=df)
    for file in (file for file in Path("m").rglob("*") if file.is_file()):
        content = file.read_bytes()
        assert not [text for text in df.ticket if text.encode() in content], file
    review = read_table("m-review.csv")
    assert review.text.tolist() == df.ticket[review.row.astype(int) - 1].tolist()
    assert len(set(review.text[:12]) & set(df.ticket[:12])) >= 10
    assert os.name == "nt" or stat.S_IMODE(Path("m-review.csv").stat().st_mode) == 0o600


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
@pytest.mark.parametrize("exists", [False, True])
def test_the_cache_is_private_in_a_folder_that_is_not(cache_folder, exists):
    cache_folder.chmod(0o755)
    cache = FeatureCache()
    if exists:
        cache.file.touch(0o644)
    cache.put({b"key": b"vector"})
    assert stat.S_IMODE(cache.file.stat().st_mode) == 0o600 and cache.get([b"key"]) == {b"key": b"vector"}
