"""The small form of the benchmark of shapes: real encoders, on tables unlike a few even labels and a large pool."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, make_table

from fastai_lp.all import Classifier, InputError, predict, read_table, sample_tickets, train

sys.path.append(str(Path(__file__).parent.parent / "benchmarks"))
from shapes import SHAPES, measure, shaped


@pytest.fixture(autouse=True)
def one_cache(tmp_path_factory, monkeypatch, cache_folder):
    """These tests read the same texts again and again."""
    monkeypatch.setenv("FASTAI_LP_CACHE", str(tmp_path_factory.getbasetemp() / "shapes"))


@pytest.mark.slow
def test_the_figures_hold_on_every_shape():
    labeled, runs = sample_tickets("test"), []
    rows = pd.concat([sample_tickets().dropna(), labeled[40:]], ignore_index=True)
    pool = sample_tickets().loc[lambda df: df.label.isna()]
    for shape in SHAPES:
        table, test = shaped(rows, labeled[:40], shape, n_labels=28, seed=0)
        table = table if shape in ("no pool", "all labeled") else pd.concat([table, pool])
        runs.append(measure(train(table, "quick"), test))
    runs = pd.DataFrame(runs, SHAPES)
    assert runs.accuracy.min() > 0.8 and (runs.estimate - runs.accuracy).abs().mean() < 0.08
    assert runs.calibration_error.mean() < 0.1 and runs.declined.max() < 0.25 and runs.declined.mean() > 0.01


@pytest.mark.parametrize("method", ["quick", "auto"])
@pytest.mark.slow
def test_with_few_rows_real_texts_are_answered_and_others_declined(method):
    learn, new = train(CASES / "gym_blanks.csv", method), read_table(CASES / "gym_new.csv")
    assert predict(learn, new, reject_unknown=True).prediction.isna().sum() <= 3
    assert predict(learn, CASES / "off_topic.csv", reject_unknown=True).prediction.isna().all()


def test_with_no_pool_texts_are_answered_as_forecast():
    learn, new = train(CASES / "gym.csv", "quick"), read_table(CASES / "gym_new.csv")
    assert predict(learn, new, reject_unknown=True).prediction.isna().sum() <= 3
    forecast = Classifier(learn).decision.promise(0.85).answers
    assert predict(learn, new, precision=0.85).prediction.notna().mean() == pytest.approx(forecast, abs=0.2)


def test_copies_count_once_and_too_few_texts_promise_nothing():
    df = read_table(CASES / "gym_repeated.csv")
    often, once = (Classifier(train(table, "quick")) for table in (df, df.drop_duplicates("text")))
    assert often.record.check.rows == 12 and often.record.check.interval == once.record.check.interval
    with pytest.raises(InputError, match="held-out texts count as 12"):
        often.decision.promise(0.95)
    with pytest.raises(InputError, match="20 different labeled ones"):
        predict(often, "The showers are dirty", reject_unknown=True)


def test_a_text_that_is_a_quarter_of_the_table_takes_one_place_in_the_pool(short_run, monkeypatch):
    monkeypatch.setattr("fastai_lp.methods.plan._MOST_POOL", 100)
    df = make_table(400).drop_duplicates("text")
    lowest = df.text[12:].iloc[pd.util.hash_pandas_object(df[["text"]][12:], index=False).argmin()]
    plain, repeated = (
        short_run(t, "quick", check=False) for t in (df, pd.concat([df, pd.DataFrame({"text": [lowest] * 130})]))
    )
    assert np.array_equal(*(Classifier(learn).predict_proba(df) for learn in (plain, repeated)))


def test_many_uneven_labels_all_train_and_are_scored_at_the_tables_mix(short_run, monkeypatch, capsys):
    monkeypatch.setattr("fastai_lp.methods.plan._MOST_POOL", 100)
    df = make_table(2400, 2400).drop_duplicates("text").query("label == 'fruit' or (label == 'metal' and index < 120)")
    check = Classifier(short_run(df, "quick")).record.check
    assert f"Reading {len(df)} labeled texts" in capsys.readouterr().out
    assert [each["rows"] for each in check.per_class] == df.label.value_counts(
        sort=False
    ).tolist() and not check.weighted

    monkeypatch.setattr("fastai_lp.methods.plan._MOST_LABELED", 100)
    check = Classifier(short_run(df, "quick")).record.check
    assert check.rows == 100 and check.weighted
    assert check.commonest["micro_f1"] == pytest.approx((df.label == "fruit").mean())


@pytest.mark.parametrize("method", ["quick", "auto"])
def test_careless_labels_are_counted_and_not_learnt(short_run, capsys, method):
    df = make_table(400, 400).drop_duplicates("text", ignore_index=True)
    careless = df.assign(label=df.label.mask(df.index % 5 < 2, df.label.sample(frac=1, random_state=0).to_numpy()))
    classifier = Classifier(short_run(careless, method, check=method == "quick"))
    assert classifier.record.wrong_share == pytest.approx((careless.label != df.label).mean(), abs=0.05)
    assert (classifier.predict(df) == df.label).mean() > 0.95
    assert ("seem to be wrong" in capsys.readouterr().out) == (method == "quick")
    assert Classifier(short_run(df, method, check=False)).record.wrong_share == 0
