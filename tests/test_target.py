"""`ask --target`: the proof on made-up guesses, and whole runs against a stand-in server."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import TOPICS, make_table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from test_ask import honest, server, topic_of  # noqa: F401

from fastai_lp.all import InputError, ask
from fastai_lp.asking import predictions
from fastai_lp.asking.target import Guesses, Inquiry
from fastai_lp.cli import main
from fastai_lp.corpus.labels import UNLABELED
from fastai_lp.methods import pool

# ruff: noqa: F811


def inquire(guesses, copies, target, most=np.inf, seed=0):
    """Every answer is 0. The learner has its `guesses` whatever it is told, and is sure to have known each answer."""
    asked = []

    def answer(places):
        asked.extend(places)
        return np.zeros(len(places), int)

    def learner(known, _):
        return guesses._replace(targets=np.where(known == UNLABELED, guesses.targets, 0))

    inquiry = Inquiry(answer, np.full(len(copies), UNLABELED), copies, target, most, seed)
    list(inquiry.rounds(learner, np.arange(len(copies))))
    proven = inquiry.prove()
    assert len(asked) == len(set(asked)) == inquiry.asked <= most and (inquiry.labels[asked] == 0).all()
    return proven, np.average(inquiry.labels == 0, weights=copies)


@pytest.mark.parametrize("case", ["blind", "wrong where surest", "wrong on copies", "too few rows"])
def test_the_promise_holds_however_the_learner_deceives(case):
    runs, rng = 150, np.random.default_rng(0)
    margin, copies = np.linspace(1, 0, 4000), np.ones(4000, int)
    wrong = np.arange(4000) < 230 if case == "wrong where surest" else rng.random(4000) < 0.12
    if case == "wrong on copies":
        wrong &= rng.random(4000) < 0.2
        copies[wrong] = 4
    guesses, most = Guesses(wrong.astype(int), margin), 200 if case == "too few rows" else np.inf
    proven, true = np.transpose([inquire(guesses, copies, 0.95, most, seed) for seed in range(runs)])
    assert (true < proven).sum() <= stats.binom.ppf(0.99, runs, 0.1)
    assert 0.8 < proven.mean() < 0.9 if case == "too few rows" else (proven == 0.95).all()


@given(
    st.lists(st.tuples(st.booleans(), st.floats(0, 1), st.integers(1, 50)), min_size=1, max_size=300),
    st.floats(0.01, 0.9999),
    st.one_of(st.just(np.inf), st.integers(1, 300)),
)
def test_any_table_ends_within_its_budget_and_asks_no_text_twice(texts, target, most):
    wrong, margin, copies = map(np.array, zip(*texts, strict=True))
    proven, _ = inquire(Guesses(wrong.astype(int), margin), copies, target, most)
    assert proven == target if most >= len(texts) else 0 <= proven <= target


@pytest.fixture(autouse=True)
def tiny_panel(tiny, monkeypatch):
    monkeypatch.setattr(pool, "default_teachers", lambda _: [tiny()])


def promised(capsys):
    return float(re.search(r"at least ([\d.]+)% of", "".join(capsys.readouterr()))[1]) / 100


def test_every_row_is_labeled_and_a_second_run_pays_nothing(server, tmp_path, capsys):
    df = make_table(600, 9)
    df.loc[0, "label"] = "metal"  # which the LLM calls fruit
    df = pd.concat([df, pd.DataFrame({"text": ["", df.text[0].upper(), *["Iron  iron"] * 50]})], ignore_index=True)
    df.to_csv(tmp_path / "t.csv", index_label="id")
    command = f"ask {tmp_path}/t.csv --llm m --url {server.url} --target 0.9 --out {tmp_path}/o.csv".split()
    assert main(command) == 0
    found, said, sent = pd.read_csv(tmp_path / "o.csv"), capsys.readouterr().err, [r["text"] for r in server.requests]
    assert list(found) == ["id", "text", "label", "hint", "prediction", "confidence"]
    assert found.prediction.isna().equals(found.text.isna()) and found.confidence.dropna().between(0, 1).all()
    assert found.prediction[:9].tolist() == df.label[:9].tolist() and found.prediction[601] == "metal"
    keys = df.text.str.lower().str.split().str.join(" ")
    free = found[~keys.isin([*keys[:9], ""])]
    asked = free.dropna(subset="hint")
    assert asked.prediction.equals(asked.hint) and (asked.confidence == 1).all()
    assert len(sent) == len(set(sent)) == keys[found.hint.notna()].nunique() < keys.nunique() - 1
    assert f"Asked {len(sent) - 9} of {keys[free.index].nunique()} texts. With 90% confidence" in said
    assert f"at least 90% of the {len(free)} rows" in said and "not accuracy" in said
    assert "On 9 of your labels, m has 89% accuracy" in said and f"{50 * len(sent):,} tokens in" in said
    assert main(command) == 0 and len(server.requests) == len(sent) and pd.read_csv(tmp_path / "o.csv").equals(found)


def at_random(handler, request, text, attempt):
    handler.say(list(TOPICS)[sum(text.encode()) % 3])


@pytest.mark.slow
def test_a_run_that_was_stopped_ends_as_if_it_had_not_been(server, tmp_path, capsys):
    options = {"llm": "m", "url": server.url, "classes": list(TOPICS), "target": 0.9}
    server.behave = at_random
    whole = ask(make_table(400, 0), tmp_path / "whole.csv", **options)
    assert "little may be saved" in capsys.readouterr().out
    needed, server.requests = len(server.requests), []
    server.behave = lambda handler, *rest: handler.send(401, {}) if server.requests[150:] else at_random(handler, *rest)
    with pytest.raises(InputError, match="401"):
        ask(make_table(400, 0), tmp_path / "o.csv", **options, workers=1)
    server.behave, server.requests = at_random, []
    assert ask(make_table(400, 0), tmp_path / "o.csv", **options).equals(whole) and len(server.requests) == needed - 150


def test_it_stops_at_rows_with_the_bound_that_it_has(server, tmp_path, capsys):
    server.behave = at_random
    found = ask(
        make_table(400, 0), tmp_path / "o.csv", llm="m", url=server.url, classes=list(TOPICS), target=0.9, rows=90
    )
    assert 80 < len(server.requests) <= 90 and found.prediction.notna().all() and 0.2 < promised(capsys) < 0.7


def test_a_text_with_no_answer_is_blank_and_a_failure_lowers_the_promise(server, tmp_path, capsys):
    df = make_table(20, 0)

    def behave(handler, request, text, attempt):
        if text in set(df.text[:2]):
            handler.send(*((400, {}) if text == df.text[0] else (200, b"<html>")))
        else:
            honest(handler, request, text, attempt)

    server.behave = behave
    with pytest.raises(InputError, match="no answer for 1 row"):
        ask(df, tmp_path / "o.csv", llm="m", url=server.url, classes=list(TOPICS), target=0.9)
    found = pd.read_csv(tmp_path / "o.csv")
    assert found.prediction.isna().tolist() == found.hint_problem.notna().tolist() == [True] * 2 + [False] * 18
    assert promised(capsys) == 0.85


@pytest.mark.parametrize("several", [None, "|"])
def test_a_static_model_labels_what_the_panel_does_not_read(server, tmp_path, monkeypatch, capsys, several):
    monkeypatch.setattr(predictions, "_MOST_READ", 100)
    monkeypatch.setattr(predictions, "_SAMPLE", 100)
    server.behave = lambda handler, _, text, __: handler.say(json.dumps({"class": [topic_of(text)]}))
    df = make_table(900, 0)
    found = ask(df, tmp_path / "o.csv", llm="m", url=server.url, classes=list(TOPICS), target=0.9, multi_label=several)
    assert "A static model learns" in capsys.readouterr().out and len(server.requests) < df.text.nunique()
    assert (found.prediction == df.text.map(topic_of)).mean() >= 0.9


@pytest.mark.parametrize(
    ("df", "target", "cause"),
    [
        (make_table(), 95, "target is 95"),
        (make_table(9, 9), 0.9, "Every text has a label"),
        (make_table().assign(confidence=1), 0.9, "already has a column 'confidence'"),
    ],
)
def test_bad_input_costs_no_request(server, tmp_path, df, target, cause):
    with pytest.raises(InputError, match=cause):
        ask(df, tmp_path / "o.csv", llm="m", url=server.url, target=target)
    assert not server.requests
