"""Results lose nothing, and are what their file's name says."""

import errno
import json
import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import CASES

from fastai_lp.all import read_table, save_classifier
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.io.writing import write_chunks


@pytest.fixture(autouse=True)
def model(learner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_classifier(learner(), "model")


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.mark.parametrize("out", ["found.jsonl", "found.parquet"])
def test_columns_of_one_name_all_survive(out):
    assert run("predict", "model", CASES / "unnamed_columns.csv", "--text-col", "sms", "--out", out) == 0
    assert read_table(out).iloc[0, :5].tolist() == [
        "fault",
        "The pump rattles",
        " mostly at night",
        " and wakes us",
        "",
    ]


def test_a_workbook_with_other_sheets_is_not_replaced(capsys):
    shutil.copyfile(CASES / "two_sheets.xlsx", "t.xlsx")
    assert run("predict", "model", "t.xlsx", "--out", "t.xlsx", "--overwrite") == 2
    assert "would be lost" in capsys.readouterr().err and len(openpyxl.load_workbook("t.xlsx").sheetnames) == 2


def test_an_escaped_header_and_label_come_back(tiny):
    names = ["--text-col", "<i>text</i>", "--label-col", "=label"]
    assert (
        run(
            "train",
            CASES / "markup.csv",
            "--out",
            "model",
            "--model",
            tiny(),
            "--method",
            "quick",
            "--overwrite",
            *names,
        )
        == 0
    )
    assert run("suggest", "model", CASES / "markup.csv", "-n", 3, "--out", "next.csv") == 0
    picked = read_table("next.csv")
    picked.assign(**{"=label": "'=1+1"})[list(picked)].to_csv("next.csv", index=False)
    before, after = (read_corpus([CASES / "markup.csv", *more], *names[1::2]).corpus for more in ([], ["next.csv"]))
    assert (after.classes, len(after), len(after.labels)) == (before.classes, len(before), len(before.labels) + 3)


@pytest.mark.parametrize("suffix", ["xls", "ods", "xlsm", "xlsx.gz", "feather"])
def test_a_format_that_cannot_be_written_is_refused(capsys, suffix):
    assert run("predict", "model", CASES / "base.csv", "--out", f"x.{suffix}") == 2
    assert f"Can't write .{suffix}" in capsys.readouterr().err and not Path(f"x.{suffix}").exists()


def test_json_is_valid_and_numbers_stay_numbers():
    df = pd.DataFrame({"n": [1.5, "", float("inf")], "deep": [[float("nan")], [1.0], []], "mixed": [1, "a", ""]})
    write_chunks([df], "t.json")
    rows = json.loads(Path("t.json").read_text(), parse_constant=pytest.fail)
    assert (rows[2]["n"], rows[0]["deep"]) == ("Infinity", ["NaN"])
    write_chunks([df], "t.parquet")
    found = pd.read_parquet("t.parquet")
    assert found.n.fillna(0).tolist() == [1.5, 0, float("inf")] and found.mixed.tolist() == ["1", "a", ""]


@pytest.mark.parametrize(
    ("target", "code", "said"),
    [
        ("os.fsync", errno.ENOSPC, "The disk is full"),
        ("xlsxwriter.workbook.Workbook._store_workbook", errno.ENOSPC, "The disk is full"),
        ("os.mkdir", errno.EACCES, "Check its permissions"),
    ],
)
def test_a_failed_write_is_one_line_that_names_the_users_file(monkeypatch, capsys, target, code, said):
    def fail(first, *_):
        raise OSError(code, "Refused", *[first] * isinstance(first, Path))

    capsys.readouterr()
    monkeypatch.setattr(target, fail)
    assert run("predict", "model", CASES / "base.csv", "--out", "x.xlsx") == 2
    [line] = capsys.readouterr().err.splitlines()
    assert said in line and "'x.xlsx'" in line and "partial" not in line
    assert [path.name for path in Path().iterdir()] == ["model"]
