"""`auto`, its check and `suggest`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FAMILIES, make_pairs, make_table, make_valid, weights
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp import checking
from fastai_lp.all import (
    ConsistencyRamp,
    Contrastive,
    CoTraining,
    InputError,
    LayerParti,
    get_recipe,
    load_classifier,
    predict,
    read_table,
    suggest,
    train,
)
from fastai_lp.check import evidence
from fastai_lp.cli import main
from fastai_lp.data.intake import take_in
from fastai_lp.run.plan import adapt
from fastai_lp.scores import calibration_error


@pytest.fixture
def quick(tiny):
    return lambda df=None, *args, **options: train(
        make_table() if df is None else df, *args, **{"model": tiny(), "max_steps": 6, **options}
    )


@pytest.fixture
def fits(monkeypatch):
    """The job and the rows of each fit that a check makes."""
    seen, follow = [], checking.follow
    monkeypatch.setattr(checking, "follow", lambda *args: seen.append(args[:2]) or follow(*args))
    return seen


@pytest.mark.parametrize("family", [*FAMILIES, "t5", "modernbert"])
def test_co_training_labels_the_pool_well_even_with_a_random_model(learner, family):
    method, learn = CoTraining(), learner(make_table(300, 18), family, epoch_steps=40)
    learn.fit(1, 1e-5, cbs=[LayerParti(), method, ConsistencyRamp(0, 0, 0)])
    assert len(method.guessed) == 18 + 40 * 6 and learn.fit_log.unlabeled_used == 40 * 6
    assert (method.guesses.argmax(1) == method.guessed % 3).float().mean() > (
        0.42 if learn.model.backbone.causal else 0.8
    )


def test_a_skewed_pool_keeps_its_shares(learner):
    df = make_table(900, 18).query("index < 18 or index % 3 == 0 or index % 30 < 3")
    method = CoTraining()
    learner(df, epoch_steps=60).fit(1, 1e-5, cbs=[method, ConsistencyRamp(0, 0, 0)])
    assert (method.guesses.argmax(1) == 0).float().mean() > 0.65


@pytest.mark.parametrize(("words", "labeled", "blank"), [(5, 60, 9000), (200, 100, 9000), (5, 9000, 100), (5, 60, 0)])
def test_the_plan_fits_the_table(tiny, words, labeled, blank):
    df = pd.DataFrame({"text": "sea " * words, "label": ["a", "b"] * (labeled // 2) + [None] * blank})
    rows = take_in(df, model=tiny()).rows
    plan, hurried = adapt(get_recipe("auto"), rows), adapt(get_recipe("auto"), rows, 0.1, strict=True)
    [ramp] = [cb for cb in plan.callbacks if isinstance(cb, ConsistencyRamp)]
    assert [cb.until for cb in plan.callbacks if isinstance(cb, Contrastive)] == [ramp.start] * (labeled <= 200)
    assert 0 < ramp.start < 1
    assert plan.epochs * plan.epoch_steps * plan.bs * plan.labeled_frac >= 3 * labeled
    assert hurried.epoch_steps < plan.epoch_steps / 3


@pytest.mark.parametrize(
    "df",
    [make_table(4, 3), make_table(12), make_table(40).assign(text="sea")],
    ids=["one label a class", "no blanks", "one text"],
)
@pytest.mark.filterwarnings("ignore::fastai_lp.all.TrainingWarning")
def test_odd_tables_train_and_report(quick, tmp_path, df):
    learn = quick(df, out=tmp_path)
    assert weights(learn).isfinite().all() and predict(tmp_path, ["sea"]).confidence[0] >= 0.33


def test_pairs_a_preset_and_minutes(quick):
    def recipe(*args, **options):
        return quick(*args, check=False, **options).model.provenance["recipe"]

    assert "TemporalEnsembling" in str(recipe(make_pairs(), pair_col="answer"))
    assert recipe(preset="paper")["name"] == "te"
    assert recipe(minutes=0.01)["epoch_steps"] < recipe()["epoch_steps"] / 5
    with pytest.raises(InputError, match="Only auto"):
        quick(None, "te", minutes=1)


def test_the_check_scores_each_label_unseen_and_spares_small_classes(quick, fits, tmp_path):
    df = make_table(60, 15).drop_duplicates("text", ignore_index=True)
    df.loc[20, "label"] = "wood"
    check = quick(df, out=tmp_path).model.provenance["check"]
    assert (check["rows"], check["unscored_classes"]) == (15, ["wood"])
    assert [job.recipe.unlabeled for job, _ in fits[:7]] == [True] + [True, False] * 3
    unseen = [set(df.text) - set(rows.texts.text) for job, rows in fits[1:7:2]]
    assert sorted(text for fold in unseen for text in fold) == sorted(df.text[:15])
    assert check["interval"][0] < check["accuracy"] <= check["interval"][1]
    assert "too few rows to be scored: &#x27;wood" in (tmp_path / "report.html").read_text()
    assert "check" not in quick(check=False).model.provenance


def test_a_wrong_label_is_pointed_out_on_the_page_alone(quick, tmp_path):
    df = make_table(200, 90)
    df.loc[3, ["text", "label"]] = "zinc iron tin copper zinc", "fruit"
    learn = quick(df, get_recipe("auto").replace(lr=3e-3), max_steps=60, out=tmp_path)
    worst = learn.model.provenance["check"]["doubtful"][0]
    assert (worst["row"], worst["label"], worst["predicted"]) == (4, "fruit", "metal")
    assert [file.name for file in tmp_path.iterdir() if df.text[3].encode() in file.read_bytes()] == ["report.html"]


@pytest.mark.parametrize("valid", [None, make_valid(60)], ids=["folds", "valid"])
def test_where_unlabeled_rows_hurt_the_model_without_them_is_shipped(quick, tmp_path, valid):
    class Misleading(CoTraining):
        def targets(self, probs, rows):
            target, counted = super().targets(probs, rows)
            return target.roll(int(self.mixed_batches.loader.sampler.n_unlabeled > 0), 1), counted

    recipe = get_recipe("auto").replace(Misleading(weight=30), without=[CoTraining, Contrastive], lr=3e-3)
    run = quick(make_table(200, 45), recipe, max_steps=50, valid_df=valid, out=tmp_path).model.provenance
    assert run["check"]["unlabeled"]["answer"] == "hurt" and run["unlabeled_used"] == 0
    assert (predict(tmp_path, make_valid()).eval("prediction == label")).mean() > 0.7
    assert "flatters" in (tmp_path / "report.html").read_text()


def test_calibration_changes_confidence_alone_is_saved_and_ends_with_the_next_fit(quick, tmp_path):
    raw, calibrated = quick(None, "supervised"), quick(None, "supervised", valid_df=make_valid(), out=tmp_path)
    before, after = predict(raw, make_valid()), predict(load_classifier(tmp_path), make_valid())
    assert before.prediction.equals(after.prediction) and not np.allclose(before.confidence, after.confidence)
    with calibrated.no_logging():
        calibrated.fit(1)
    assert calibrated.model.temperature == 1


@given(st.floats(0.4, 3))
def test_the_temperature_undoes_a_known_overconfidence(factor):
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 4)
    targets = torch.distributions.Categorical(logits=logits).sample().numpy()
    found = evidence.temperature(targets, logits.numpy() * factor)
    assert found == pytest.approx(factor, rel=0.08)
    assert (
        calibration_error(targets, logits.numpy() * factor / found)
        < 0.03
        < calibration_error(targets, 3 * logits.numpy())
    )


@pytest.mark.parametrize(
    ("rows", "won", "lost", "answer"),
    [(60, 5, 0, "helped"), (60, 4, 0, "unclear"), (60, 1, 9, "hurt"), (20, 0, 0, "unclear"), (3000, 30, 30, "no gain")],
)
def test_the_verdict(rows, won, lost, answer):
    places = np.arange(rows)
    assert evidence.verdict(places >= lost, places < rows - won)["answer"] == answer


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "pasted"])
def test_suggested_rows_come_back_once_and_are_not_scored(quick, tiny, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    df = make_table(120).drop_duplicates("text").assign(text=lambda df: "=" + df.text, id=lambda df: df.index)
    df.to_csv("all.csv", index=False)
    quick(df, out="model", check=False)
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
    assert len(take_in(files, model=tiny()).rows) == len(df)
    assert len(suggest("model", files, n=500)) == len(df) - 18


def test_suggestions_are_less_sure_than_the_rest(quick):
    df = make_table(600)
    learn = quick(df, max_steps=30, check=False)
    picked = suggest(learn, df, n=6)
    assert picked.text.is_unique and predict(learn, picked).confidence.max() < predict(learn, df).confidence.median()
