"""What a run tells the user is so, and can be found in their files."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, make_table, make_valid
from hypothesis import example, given
from hypothesis import strategies as st

from fastai_lp.all import RunRecord, TrainingWarning, train
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.rows import DEFAULT_MODEL
from fastai_lp.report.run import did_it_help
from fastai_lp.runtime.record import Check
from fastai_lp.stats.metrics import verdict


def test_rows_keep_their_numbers_when_files_are_joined_or_have_gaps(tmp_path):
    assert (
        "Empty texts: 1 (row 20 of rows_main.csv)."
        in read_corpus([CASES / "rows_main.csv", CASES / "rows_round1.csv"]).findings
    )
    (tmp_path / "t.csv").write_text("text,label\nsea,a\n\n,\nSEA,b\ntin,a\n")
    assert "in rows 2, 5. " in read_corpus(tmp_path / "t.csv").findings[-1]
    (tmp_path / "u.csv").write_text("text,label\niron,b\n,b\n")
    (tmp_path / "t.csv").write_text("text,label\n,a\n\n,\n,b\ntin,a\n")
    assert "rows 2, 5 of t.csv and row 3 of u.csv" in read_corpus([tmp_path / "t.csv", tmp_path / "u.csv"]).findings[-1]


def test_a_doubtful_validation_row_is_named_by_its_place_among_blank_ones(short_run, tmp_path):
    valid = make_valid().assign(label=lambda df: df.label.mask(df.index < 2))
    valid.loc[2, ["text", "label"]] = "zinc iron tin copper zinc", "fruit"
    valid.to_csv(tmp_path / "valid.csv", index=False)
    run = short_run(make_table(200, 60), "quick", valid_df=tmp_path / "valid.csv", out=tmp_path / "m").model.provenance
    assert run["check"]["doubtful"][0]["row"] == 4
    assert re.search(r">4</td><td[^>]*>fruit", (tmp_path / "m/report.html").read_text())
    review = pd.read_csv(tmp_path / "m-validation.csv")
    assert not pd.read_csv(tmp_path / "m-review.csv").text.isin(review.text).any()  # or they would leave the scores
    assert (review.row.iloc[0], review.text.iloc[0]) == (4, "zinc iron tin copper zinc")


def test_on_uneven_labels_the_score_stands_beside_the_commonest_answer(short_run, capsys):
    short_run(CASES / "imbalance_hard.csv", "quick")
    said = capsys.readouterr().out
    assert "Always answering 'ok' would be right on 99.5%" in said
    assert re.search("The rarest class, 'fraud', has 3 rows; the model finds [0-3]", said)


def test_texts_that_the_model_has_no_tokens_for():
    with pytest.warns(TrainingWarning, match="can't read these texts well: 100% of their tokens are unknown"):
        train(CASES / "emoji.csv", "quick", model=DEFAULT_MODEL, check=False)


@pytest.mark.parametrize("method", ["auto", "te"])
def test_texts_that_are_all_alike(short_run, capsys, recwarn, method):
    short_run(CASES / "all_dups.csv", method, model=DEFAULT_MODEL, max_steps=12, check=method == "auto")
    assert "The labeled texts are all alike" in (said := capsys.readouterr().out) and "different labels" not in said
    assert not [str(w.message) for w in recwarn if issubclass(w.category, RuntimeWarning | TrainingWarning)]


@pytest.mark.parametrize(
    ("common", "rare", "asks"),
    [
        ("feature", "faeturre", True),
        ("bug", "bugs", True),
        ("urgent", "not urgent", False),
        ("level 1", "level 2", False),
    ],
)
def test_a_label_that_looks_misspelt(common, rare, asks):
    df = make_table(12).assign(label=[common] * 5 + ["other"] * 5 + [rare] * 2)
    question = f"{rare!r} is taken for a class of its own. Did you mean {common!r}?"
    assert any(question in finding for finding in read_corpus(df).findings) == asks


@given(st.integers(0, 40), st.integers(0, 40))
@example(20, 10)
def test_the_verdict_agrees_with_its_interval(won, lost):
    found = verdict(np.arange(400) >= lost, np.arange(400) < 400 - won)
    sentence = did_it_help(RunRecord(check=Check("validation", unlabeled=found)))
    gain, margin = map(float, re.search(r"of (\S+) ± (\S+) points", sentence).groups())
    assert abs(gain) >= margin if found["answer"] in ("helped", "hurt") else abs(gain) <= margin


def test_very_many_classes_get_an_estimate_before_any_work(short_run):
    df = pd.DataFrame({"text": make_table(9000).text, "label": range(9000)})
    stopping = warnings.catch_warnings(action="error", category=TrainingWarning)
    with stopping, pytest.raises(TrainingWarning, match=r"9,000 classes.*about \d+ minutes"):
        short_run(df)
