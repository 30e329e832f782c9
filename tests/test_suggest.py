import json

import pandas as pd
import pytest
from helpers import make_table

from fastai_lp.all import predict, read_table, suggest
from fastai_lp.cli import main
from fastai_lp.data.intake import read_corpus


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "pasted"])
def test_suggested_rows_come_back_once_and_are_not_scored(short_run, tiny, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    df = make_table(120).drop_duplicates("text").assign(text=lambda df: "=" + df.text, id=lambda df: df.index)
    df.to_csv("all.csv", index=False)
    short_run(df, out="model", check=False)
    file = "next.xlsx" if suffix == "xlsx" else "next.csv"
    assert main(["suggest", "model", "all.csv", "-n", "9", "--out", file]) == 0
    assert main(["suggest", "model", "all.csv", "--out", file]) == 2  # it may hold labels by now
    picked = read_table(file)
    assert picked.id.astype(int).min() >= 12 and picked.id.is_unique and (picked.label == "").all()
    picked.loc[:5, "label"] = "metal"
    (pd.concat([df, picked]) if suffix == "pasted" else picked).to_csv("filled.csv", index=False)
    files = ["filled.csv"] if suffix == "pasted" else ["all.csv", "filled.csv"]
    assert main(["train", *files, "--out", "model", "--model", tiny(), "--max-steps", "2"]) == 0
    run = json.loads((tmp_path / "model/report.json").read_text())["provenance"]
    assert (run["labeled_rows"], run["check"]["rows"], run["check"]["suggested_rows"]) == (18, 12, 6)
    assert len(read_corpus(files).corpus) == len(df)
    assert len(suggest("model", files, n=500)) == len(df) - 18


def test_suggestions_are_less_sure_than_the_rest(short_run):
    df = make_table(600)
    learn = short_run(df, max_steps=30, check=False)
    picked = suggest(learn, df, n=6)
    assert picked.text.is_unique and predict(learn, picked).confidence.max() < predict(learn, df).confidence.median()
