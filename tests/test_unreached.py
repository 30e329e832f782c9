"""A common kind of text that no label shows."""

import numpy as np
import pandas as pd
from helpers import TOPICS, make_table

from fastai_lp.all import RunRecord, train


def test_the_kind_is_named_and_its_rows_settle_it(tiny, tmp_path, capsys):
    df = make_table(700, 700).drop_duplicates("text", ignore_index=True)
    truth = df.label.replace({"water": "fruit"})  # a class of two kinds
    shown = np.flatnonzero(df.label != "water")[:30]
    df.assign(label=truth.iloc[shown]).to_csv(table := tmp_path / "t.csv", index=False)
    options = {"model": tiny(), "out": tmp_path / "m", "labels_out": tmp_path / "labels.csv"}
    run = RunRecord.from_json(train(table, "quick", **options).model.provenance)
    named = pd.read_csv(file := tmp_path / "m-unreached.csv")
    assert named.row.tolist() == [group["row"] for group in run.unreached]
    assert named.text.tolist() == df.text[named.row - 2].tolist()
    assert named.text.str.contains("|".join(TOPICS["water"])).mean() > 0.5
    assert f"label one row of each: {named.row[0]}, " in capsys.readouterr().out
    assert "reach the whole table" in (tmp_path / "m/report.html").read_text()

    named.assign(label=truth[named.row - 2].to_numpy()).to_csv(file, index=False)
    again = RunRecord.from_json(train([table, file], "quick", **options).model.provenance)
    assert again.check.suggested_rows == len(named) and again.check.interval[0] > run.check.interval[0]
    assert (pd.read_csv(tmp_path / "labels.csv").prediction == truth).mean() > 0.95 and not again.unreached
