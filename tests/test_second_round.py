"""Merged classes, two models on the same rows, new groups, and drift."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, make_valid

from fastai_lp.all import Classifier, InputError, discover, drift, evaluate, sample_tickets, train
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.monitoring import _group_chances

VALID = make_valid(90)


@pytest.fixture(scope="module")
def no_water(tiny, tmp_path_factory):
    df = make_table(900, 90)
    train(df[df.index % 3 != 2], "quick", model=tiny(), cache=False, out=(folder := tmp_path_factory.mktemp("two")))
    return folder


def test_a_map_merges_and_takes_away():
    corpus = read_corpus(make_table(30, 30), map="Fruit=food,water=", classes={"fruit": "eaten"}).corpus
    assert (corpus.classes, corpus.counts.tolist(), corpus.descriptions) == (
        ["food", "metal"],
        [10, 10],
        {"food": "eaten"},
    )
    for given, cause in (("fruits=food", "but the classes are"), ("fruit", "OLD=NEW")):
        with pytest.raises(InputError, match=cause):
            read_corpus(make_table(), map=given)


def test_a_model_that_lacks_a_class_is_clearly_worse(exports, no_water, tmp_path):
    VALID.to_csv(file := tmp_path / "t.csv", index=False)
    assert main(["evaluate", str(exports / "model"), str(file), "--against", str(no_water)]) == 0
    assert (
        main(["evaluate", str(no_water), str(file), "--against", str(exports / "model"), "--out", str(tmp_path / "o")])
        == 1
    )
    found, rows = json.loads((tmp_path / "o/evaluation.json").read_text()), VALID[~VALID.text.isin(make_table(90).text)]
    right, was_right = (Classifier.load(model).predict(rows) == rows.label for model in (no_water, exports / "model"))
    assert found["against"]["difference"] == pytest.approx(right.mean() - was_right.mean())
    assert found["against"]["broken"] == (rows.index[was_right & ~right] + 2).tolist()
    assert "Rows that it has broken" in (tmp_path / "o/report.html").read_text()


def test_a_map_compares_across_a_merge(exports):
    merged = evaluate(exports / "model", VALID, map={"metal": "thing", "water": "thing"}, against=exports / "static")
    assert [each["label"] for each in merged.per_class] == ["fruit", "thing"] and merged.accuracy > 0.9
    assert not merged.is_worse


@pytest.mark.parametrize("name", ["model", "onnx", "static"])
def test_drift_is_quiet_on_like_texts_and_alarms_at_another_mix(exports, name):
    new = make_table(600, 600, seed=7)
    assert not drift(exports / name, new).moved
    moved = drift(exports / name, new[(new.label == "fruit") | (new.index < 90)])
    assert moved.classes[0]["label"] == "fruit" and any("'fruit' went from" in alarm for alarm in moved.alarms)


def test_a_new_class_is_the_first_strange_group(no_water, tmp_path):
    new = make_table(900, 900, seed=7)
    new[(new.label != "water") | (new.index < 300)].to_csv(file := tmp_path / "t.csv", index=False)
    assert main(["drift", str(no_water), str(file), "--out", str(tmp_path / "o")]) == 1
    first = json.loads((tmp_path / "o/drift.json").read_text())["groups"][0]
    assert (pd.read_csv(file).label[[row - 2 for row in first["rows"]]] == "water").mean() > 0.8
    assert first["is_clear"] and first["words"][0] in (tmp_path / "o/report.html").read_text()


def test_discover_groups_every_text_or_only_the_unfamiliar(tickets, tmp_path, capsys):
    foods = ["eggs", "rice", "fish", "leeks", "beans", "pears"]
    recipes = [f"{verb} the {food} for ten minutes" for verb in ("Boil", "Fry", "Bake") for food in foods]
    df = pd.DataFrame({"text": [*sample_tickets("test").text, *recipes, recipes[0].upper(), ""]})
    found = discover(df, out=tmp_path / "o.csv")
    assert found.group[80:99].nunique() == 1 and found.group.isna().tolist() == [False] * 99 + [True]
    assert f"Group {found.group[80]}, {(found.group == found.group[80]).sum()} rows: minutes" in capsys.readouterr().out
    strange = discover(df, model=tickets).group.notna()
    assert strange[80:99].all() and strange[:80].mean() < 0.2


def test_overlapping_groups_share_the_risk_of_a_false_alarm():
    rng, is_old = np.random.default_rng(0), np.arange(400) < 80
    alarms = 0
    for _ in range(100):
        order = rng.permutation(400)
        chances, line = _group_chances([rows for count in (4, 8, 16) for rows in np.split(order, count)], is_old)
        alarms += chances.min() < line
    assert 0 < alarms <= 7
    chances, line = _group_chances([np.arange(370, 400)] * 50, is_old)  # copies of a group cost nothing
    assert 0.03 / 50 < chances[0] < line
