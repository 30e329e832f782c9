"""What is no label is no class, and where a value or an encoding may be read in two ways, the run stops and asks."""

import re
import shlex

import pandas as pd
import pytest
from helpers import CASES, make_table, make_tagged, make_valid
from test_book import book_of

from fastai_lp.all import Classifier, InputError, evaluate, predict, read_table, suggest
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus

GYM = read_table(CASES / "gym.csv")


def with_labels(*labels):
    return pd.concat([GYM, pd.DataFrame({"text": [f"Text {i}" for i in range(len(labels))], "label": labels})])


def test_marks_for_no_label_are_no_classes_unless_named(capsys):
    corpus = read_corpus(CASES / "with_na.csv").corpus
    assert corpus.classes == ["hygiene", "price", "staff"] and (~corpus.is_labeled).sum() == 18
    assert "'N/A', '-1', '?' is taken for no label, in 18 rows" in capsys.readouterr().out
    named = read_corpus(CASES / "with_na.csv", classes="N/A").corpus
    assert named.classes == ["N/A", "hygiene", "price", "staff"] and (~named.is_labeled).sum() == 12


@pytest.mark.parametrize("mark", ["n/a", "#N/A", "NULL", "nan", "<NA>", "\\N", "???", "-", "--", "-999", -1.0, "TBD"])
def test_each_usual_mark(mark):
    assert len(read_corpus(with_labels(mark)).corpus.classes) == 3


@pytest.mark.parametrize(
    ("df", "counts"),
    [
        (read_table(CASES / "minus_one.csv"), {"--unlabeled-value": 3, "--classes": 4}),
        (with_labels("None", "None"), {"--unlabeled-value": 3, "--classes": 4}),
        (with_labels("NA"), {"--unlabeled-value": 3, "--classes": 4}),
        (GYM.assign(label=["+", "-", "0"] * 8), {"--unlabeled-value": 2, "--classes": 3}),
        (with_labels("price, staff"), {"--multi-label": 3, "--classes": 4}),
        (with_labels("['price', 'pool']"), {"--multi-label": 4, "--classes": 4}),
        (with_labels("hygeine"), {"--map": 3, "--classes": 4}),
        (with_labels("staff.", "staff.", "staff."), {"--map": 3, "--classes": 4}),
    ],
)
def test_an_unclear_label_stops_the_run_and_each_flag_that_it_gives_works(tiny, tmp_path, capsys, df, counts):
    df.to_csv(tmp_path / "t.csv", index=False)
    command = ["train", str(tmp_path / "t.csv"), "--method", "quick", "--model", tiny(), "--no-check", "--out"]
    assert main([*command, str(tmp_path / "m")]) == 2
    said = capsys.readouterr().err
    for flag, n_classes in counts.items():
        advice = re.search(rf"{flag}[= ]('[^']*'|[^\s;'])+", said)[0]
        assert main([*command, str(tmp_path / flag), *shlex.split(advice)]) == 0
        assert len(Classifier.load(tmp_path / flag).classes) == n_classes


def test_marks_among_several_labels_and_hints():
    df = make_tagged(30, 30).assign(label=["fruit|N/A", "metal", "N/A"] * 10)
    corpus = read_corpus(df, multi_label="|").corpus
    assert corpus.classes == ["fruit", "metal"] and corpus.is_labeled.sum() == 20
    hinted = read_corpus(df[["text"]].assign(llm=["fruit", "metal", "N/A"] * 10), hint_col="llm").corpus
    assert hinted.classes == ["fruit", "metal"]


def test_the_other_commands_know_the_marks_too(exports, tmp_path):
    df = make_valid().drop_duplicates("text", ignore_index=True)
    df.loc[:4, "label"] = "N/A"
    scores = evaluate(exports / "static", df)
    assert (scores.blank_rows, scores.unknown_rows) == (5, 0)
    assert set(suggest(exports / "model", df).text) == set(df.text[:5])
    assert len(book_of(df, tmp_path / "labels.csv").state.entries) == len(df) - 5
    with pytest.raises(InputError, match="--map=None=None"):
        evaluate(exports / "static", df.replace("N/A", "None"))
    assert evaluate(exports / "static", df.replace("N/A", "None"), map="None=None").unknown_rows > 0


def test_validation_rows_that_were_trained_on_are_not_scored():
    df = make_table(40, 20).drop_duplicates("text")
    _, valid, findings, _ = read_corpus(df, valid_df=make_table(40, 40).loc[df.index])
    assert valid.texts.text.tolist() == df.text[df.label.isna()].tolist() and "left out of the scores" in findings[0]
    with pytest.raises(InputError, match="Every validation text"):
        read_corpus(df, valid_df=df)


def test_a_lone_pound_sign(exports, capsys):
    assert main(["predict", str(exports / "static"), str(CASES / "pound_cp1252.csv")]) == 0
    assert "I was charged £20 twice" in capsys.readouterr().out


def test_utf8_with_a_stray_byte_is_refused_with_its_line(exports, tmp_path, capsys):
    file = CASES / "utf8_one_bad_byte.csv"
    assert main(["predict", str(exports / "static"), str(file)]) == 2
    assert f"line {len(file.read_bytes().splitlines())}:" in capsys.readouterr().err
    english = (CASES / "gym.csv").read_bytes() + b"caf\xe9,price\n" + "It’s £20,price\n".encode()
    (tmp_path / "t.csv").write_bytes(english)
    with pytest.raises(InputError, match="line 26:"):
        read_table(tmp_path / "t.csv")


def test_a_guess_that_chardet_doubts_is_refused(tmp_path):
    (tmp_path / "t.csv").write_bytes("text\nTrès bien, déjà payé\n".replace(",", "").encode("mac_roman"))
    with pytest.raises(InputError, match=r"line 2:.*--encoding"):
        read_table(tmp_path / "t.csv")
    assert read_table(tmp_path / "t.csv", encoding="mac_roman").text[0] == "Très bien déjà payé"


@pytest.mark.parametrize("name", ["model", "onnx", "static"])
def test_half_an_emoji_gets_an_answer(exports, name):
    model, text = Classifier.load(exports / name), "\ud83d apple pear"
    column = pd.Series([text], dtype=object)
    for given in (text, [text], [{"text": text}], column, column.to_frame("text")):
        assert model.predict(given) == model.predict("? apple pear")
        assert predict(model, given).prediction.tolist() == model.predict("? apple pear")
