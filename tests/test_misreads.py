"""Files and calls that are easy to misread get the right result, or a message that names the cause."""

import json

import datasets
import pandas as pd
import pytest
from helpers import CASES, listed, make_pairs, make_table

from fastai_lp.all import InputError, predict, read_table
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus


def labels_in(table, **options):
    """Each row's class, or `None`, as training gets them."""
    return read_corpus(table, **options).corpus.items.iloc[:, -1].tolist()


def test_stray_quotes_join_no_rows_in_tsv_and_are_named_in_csv(tmp_path, capsys):
    df = read_table(CASES / "stray_quotes.tsv")
    assert df.label.tolist() == ["shipping", "billing", "login", "billing", "shipping"]
    assert df.text[0] == '"Best box ever, said nobody' and "lines 2 to 5" in capsys.readouterr().out
    (tmp_path / "t.csv").write_text('text,label\n"Best box,a\nlate,b\nmonitor 27",a\n')
    with pytest.warns(UserWarning, match="would join lines 2 to 4"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["lines_with_commas.txt", "one_line.txt"])
def test_commas_in_lines_of_prose_make_no_table(name):
    assert listed(read_table(CASES / name)) == [(line,) for line in (CASES / name).read_text().splitlines()]


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)], ids=["with ids", "without"])
def test_a_row_that_happens_to_hold_column_names_is_no_header(tmp_path, columns):
    expected = pd.read_csv(CASES / "header_guess.csv", dtype=str).iloc[:, columns]
    expected.to_csv(tmp_path / "t.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), expected)


@pytest.mark.parametrize(
    ("name", "encoding", "named"), [("russian_1251", "cp1251", "1251"), ("japanese_sjis", "shift_jis", "932")]
)
def test_other_encodings_are_read_and_named(capsys, name, encoding, named):
    pd.testing.assert_frame_equal(read_table(file := CASES / f"{name}.csv"), pd.read_csv(file, encoding=encoding))
    assert named in capsys.readouterr().out.partition("is read as")[2]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("formula_blanks.xlsx", ["spam", "ham", None, None]),
        ("strict.xlsx", ["spam", "ham", None]),
        ("list_column.parquet", ["x", "y"]),
        ("class_label.parquet", ["neg", "pos", None]),
        ("prodigy_rejects.jsonl", ["fault"] * 2 + ["billing"] * 2 + [None] * 4),
        ("label_studio.json", ["fault"] * 4 + ["billing"] * 4 + [None] * 4),
        ("doccano.jsonl", ["fault"] * 4 + ["billing"] * 4 + [None] * 4),
    ],
)
def test_the_labels_of_each_export(name, labels):
    assert labels_in(CASES / name) == labels


def test_label_studio_counts_only_what_people_submitted(tmp_path, capsys):
    def answer(choice, cancelled=False):
        return {"result": [{"from_name": "kind", "value": {"choices": [choice]}}], "was_cancelled": cancelled}

    annotations = [[answer("a")] * 2, [answer("a", True), answer("b")], [answer("a"), answer("b"), answer("b")], []]
    data = [{"text": text, "label": "old"} for text in "wxyz"]
    tasks = [
        {"data": d, "annotations": a, "predictions": [answer("a")]} for d, a in zip(data, annotations, strict=True)
    ]
    (tmp_path / "t.json").write_text(json.dumps(tasks))
    for table in (tmp_path / "t.json", pd.DataFrame(tasks)):
        assert dict(read_corpus(table).corpus.items.to_numpy()) == {"w": "a", "x": "b", "y": "b", "z": None}
    assert "People differ on 1 text" in capsys.readouterr().out


def test_prodigys_choices_and_an_answer_column_that_is_only_a_label():
    df = pd.DataFrame(
        {"text": list("wxyz"), "accept": [["a"], ["b"], ["a"], []], "answer": ["accept"] * 2 + ["ignore", "accept"]}
    )
    assert labels_in(df) == ["a", "b", None, None]
    assert labels_in(df[["text", "answer"]]) == df.answer.tolist()


def test_tables_saved_as_folders_and_binary_cells(tmp_path):
    df = pd.DataFrame({"text": [b"win", b"hi", b"buy"], "label": [b"spam", b"ham", None]})
    (spark := tmp_path / "x.parquet").mkdir()
    (spark / "_SUCCESS").touch()
    df[:1].to_parquet(spark / "part-00000.snappy.parquet")
    df[1:].to_parquet(spark / "part-00001.snappy.parquet")
    assert listed(read_corpus(spark).corpus.items) == [("win", "spam"), ("hi", "ham"), ("buy", None)]
    df.assign(label=["spam", "ham", None]).to_parquet(tmp_path / "by label", partition_cols=["label"])
    assert labels_in(tmp_path / "by label") == [None, "ham", "spam"]
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["neg", "pos"]))
    datasets.Dataset.from_dict({"text": list("abc"), "label": [1, -1, 0]}, features).save_to_disk(tmp_path / "saved")
    assert labels_in(tmp_path / "saved") == ["pos", None, "neg"]
    df.to_parquet(spark / "test-00000-of-00001.parquet")
    with pytest.raises(InputError, match="files of the splits 'test'"):
        read_table(spark)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_corpus(CASES / "pairs.tsv"), "'first', 'second'.*--pair-col"),
        (lambda: read_table(CASES / "single_quotes.csv"), "line 2.*Single quotes"),
        (lambda: read_table(CASES / "base.csv", encoding="utf8x"), "no text encoding 'utf8x'"),
        (lambda: read_table(CASES / "base.csv", encoding="hex"), "no text encoding 'hex'"),
        (lambda: read_table(CASES / "russian_1251.csv", encoding="utf-8"), "--encoding"),
    ],
)
def test_the_cause_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_predict_reads_what_train_reads_and_the_flags_reach_both(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pd.ExcelWriter("t.xlsx") as book:
        make_table().assign(label="one").to_excel(book, sheet_name="old", index=False)
        make_table().to_excel(book, sheet_name="new", index=False)
    flags = f"--out model --model {tiny()} --method quick --sheet new --device cpu --no-mixed-precision"
    assert main(["train", "t.xlsx", *flags.split()]) == 0
    assert main(["predict", "model", "t.xlsx", "--sheet", "new", "--out", "found.csv"]) == 0
    assert pd.read_csv("found.csv").label.count() == 12
    (tmp_path / "mac.csv").write_bytes("text\nGrüße\n".encode("mac-roman"))
    for command in ("predict", "suggest"):
        assert main([command, "model", "mac.csv", "--encoding", "mac-roman", "--out", f"{command}.jsonl"]) == 0
        assert read_table(f"{command}.jsonl").text.tolist() == ["Grüße"]
    assert predict("model", CASES / "label_studio.json").text.equals(read_table(CASES / "label_studio.json").text)
    assert predict("model", CASES / "list_column.parquet").extra.tolist() == [[0.1, 0.2], [0.3, 0.4]]


def test_every_way_to_give_a_text_classifies_that_text(learner):
    learn, text = learner(), "iron and zinc"
    expected, row = predict(learn, pd.DataFrame({"text": [text]})).confidence[0], pd.Series({"n": 1, "text": text})
    for given in (text, [text], (text,), [[text]], [{"text": text}], {"text": text}, row, [row], pd.Series([text])):
        assert predict(learn, given).confidence.tolist() == [expected]
    assert learn.predict(row)[2].equal(learn.predict(text)[2])
    assert len(predict(learn, "iron " * 2000)) == 1
    for given in ([[[text]]], [{"text": [text]}], [object()], [[text, text]]):
        with pytest.raises(InputError, match=r"not a text|one text"):
            predict(learn, given)
    with pytest.raises(InputError, match="does not exist"):
        predict(learn, "no_such_file.csv")


def test_every_way_to_give_a_pair(learner):
    learn, pair = learner(make_pairs(), pair_col="answer"), ("the", "sea")
    rows = [dict(zip(("text", "answer"), pair, strict=True))]
    assert len({predict(learn, given).confidence.item() for given in (pair, [pair], [list(pair)], rows)}) == 1
