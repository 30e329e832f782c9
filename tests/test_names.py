"""Training and suggesting with class names, and few labels or none."""

import openpyxl
import pandas as pd
import pytest
from helpers import make_table

from fastai_lp.all import Classifier, InputError, read_table, sample_tickets, suggest, train
from fastai_lp.cli import main
from fastai_lp.corpus.classes import read_classes
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.rows import DEFAULT_MODEL

DF, TEST = sample_tickets(), sample_tickets("test")
NAMES = sorted(set(TEST.label))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.txt", "\ufeffbug: it crashes: often\r\n\r\nLOC:city\r\n"),
        ("c.txt", "bug\tit crashes: often\nLOC:city"),
        ("c.csv", "Class;Description\nbug;it crashes: often\nLOC:city;\n"),
        ("c.csv", "```csv\nname,description\nbug,it crashes: often\nLOC:city,\n```\n"),
        ("c.json", '{"bug": "it crashes: often", "LOC:city": null}'),
        ("c.json", '[{"name": "bug", "description": "it crashes: often"}, {"name": "LOC:city"}]'),
    ],
)
def test_a_file_of_classes(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_classes(str(tmp_path / name)) == {"bug": "it crashes: often", "LOC:city": ""}


@pytest.mark.parametrize(
    ("classes", "cause"),
    [("a,A", "twice"), (" , ", "names no class"), ("missing.txt", "does not exist"), ("alone", "at least two")],
)
def test_classes_that_cannot_be_used(classes, cause):
    with pytest.raises(InputError, match=cause):
        read_corpus(DF[["text"]], classes=classes)


@pytest.mark.parametrize("method", ["quick", "auto"])
@pytest.mark.slow
def test_names_alone_give_a_model_that_claims_no_accuracy(tmp_path, capsys, method):
    table = DF[["text"]].assign(channel=["mail", "chat"] * 120)  # looks like labels, but holds none of the classes
    classifier = Classifier(train(table, method, classes=NAMES, model=DEFAULT_MODEL, max_steps=12, out=tmp_path))
    assert classifier.classes == NAMES and (classifier.predict(TEST) == TEST.label).mean() > 0.7
    assert classifier.record.labeled_rows == 0 and classifier.record.check is None
    assert all(
        "accuracy is unknown" in text for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text())
    )


def test_a_class_with_no_label_is_learnt_from_its_description_and_not_scored():
    df = DF.assign(label=DF.label.mask(DF.label == "delivery"))
    classifier = Classifier(train(df, "quick", classes={"D": "a late or lost parcel"}, model=DEFAULT_MODEL))
    assert (pd.Series(classifier.predict(TEST[TEST.label == "delivery"])) == "D").mean() > 0.6
    assert (classifier.record.check.rows, classifier.record.check.unscored_classes) == (15, ["D"])


@pytest.mark.parametrize("classes", ["0,1", "ENTY,HUM", "class_1,class_2"])
def test_meaningless_names_get_a_request_for_descriptions(short_run, classes):
    with pytest.raises(InputError, match="Describe each"):
        short_run(DF[["text"]], classes=classes)


def test_a_method_with_no_panel_needs_labels(short_run):
    with pytest.raises(InputError, match="Only auto and quick"):
        short_run(make_table(), "te", classes=["wood"])


def test_suggest_needs_no_model_and_writes_a_sheet_to_fill_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TEST[["text"]].to_csv("t.csv", index=False)
    classes = [*NAMES, "=late, or lost"]
    (tmp_path / "classes.txt").write_text("\n".join(classes))
    for _ in range(2):
        assert main(["suggest", "t.csv", "-n", "8", "--classes", "classes.txt", "--out", "n.xlsx", "--overwrite"]) == 0
    picked = read_table("n.xlsx").drop(columns="label").merge(TEST)
    assert (
        len(picked) == 8
        and picked.label.nunique() == len(NAMES)
        and suggest(TEST[["text"]], n=8).text.isin(picked.text).all()
    )

    book = openpyxl.load_workbook("n.xlsx")
    sheet, choices = book.worksheets
    [rule] = sheet.data_validations.dataValidation
    assert str(rule.sqref) == "B2:B9" and [(cell.value, cell.data_type) for cell in choices["A"]] == [
        (name, "s") for name in classes
    ]
    assert sheet.freeze_panes == "A2" and sheet["A2"].alignment.wrap_text and sheet.column_dimensions["A"].width > 40
    for row, label in enumerate(picked.label, 2):
        sheet[f"B{row}"] = label
    book.save("n.xlsx")
    corpus = read_corpus(["t.csv", "n.xlsx"]).corpus
    assert (len(corpus), len(corpus.labels)) == (80, 8)
