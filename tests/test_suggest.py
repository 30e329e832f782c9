import json

import pandas as pd
import pytest
from helpers import make_table

from fastai_lp.all import InputError, predict, read_table, suggest
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "pasted"])
def test_suggested_rows_come_back_once_and_only_the_random_ones_are_scored(
    short_run, tiny, tmp_path, monkeypatch, suffix
):
    monkeypatch.chdir(tmp_path)
    df = make_table(120).drop_duplicates("text").assign(text=lambda df: "=" + df.text, id=lambda df: df.index)
    df.to_csv("all.csv", index=False)
    short_run(df, out="model", check=False)
    file = "next.xlsx" if suffix == "xlsx" else "next.csv"
    assert main(["suggest", "model", "all.csv", "-n", "9", "--out", file]) == 0
    assert main(["suggest", "model", "all.csv", "--out", "all.csv", "--overwrite"]) == 2
    picked = read_table(file)
    assert picked.id.astype(int).min() >= 12 and picked.id.is_unique and (picked.label == "").all()
    picked.loc[:5, "label"] = "metal"
    (pd.concat([df, picked]) if suffix == "pasted" else picked).to_csv("filled.csv", index=False)
    assert main(["suggest", "model", "all.csv", "--out", "filled.csv"]) == 2
    files = ["filled.csv"] if suffix == "pasted" else ["all.csv", "filled.csv"]
    assert main(["train", *files, "--out", "model", "--model", tiny(), "--max-steps", "2"]) == 0
    run = json.loads((tmp_path / "model/report.json").read_text())["provenance"]
    assert (run["labeled_rows"], run["check"]["rows"], run["check"]["suggested_rows"]) == (18, 13, 5)
    assert len(read_corpus(files).corpus) == len(df)
    assert len(suggest("model", files, n=500)) == len(df) - 18


def test_an_option_that_does_not_apply_is_refused():
    with pytest.raises(TypeError, match="valid_df"):
        suggest(make_table(), valid_df=make_table())


def test_suggestions_are_less_sure_than_the_rest(short_run):
    df = make_table(600)
    learn = short_run(df, max_steps=30, check=False)
    picked = suggest(learn, df, n=8).query("suggested_by == 'fastai_lp'")
    assert (
        picked.text.nunique() == 6 and predict(learn, picked).confidence.max() < predict(learn, df).confidence.median()
    )


def test_a_first_sheet_is_enough_for_a_score_and_picked_rows_alone_name_the_cause(short_run, capsys):
    df = make_table(300, 300).drop_duplicates("text")
    sheet = suggest(short_run(None, "quick"), df[["text"]], n=45).assign(label=df.label)
    assert short_run([df[["text"]], sheet], "quick").model.provenance["check"]["rows"] == 11
    learn = short_run([df[["text"]], sheet.query("suggested_by == 'fastai_lp'")], "quick")
    assert "34 of its 34 labels are on rows that were picked" in capsys.readouterr().out
    with pytest.raises(InputError, match="Label some rows at random"):
        predict(learn, df, precision=0.8)
