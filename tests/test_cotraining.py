"""The co-training callback and its recipe."""

import pandas as pd
import pytest
from helpers import FAMILIES, make_table, make_valid

from fastai_lp.all import ConsistencyRamp, Contrastive, CoTraining, LayerParti, get_recipe, predict
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.tasks import make_task
from fastai_lp.methods.plan import plan_within, planned, usual_plan


@pytest.mark.parametrize("family", [*FAMILIES, "t5", "modernbert"])
def test_co_training_labels_the_pool_well_even_with_a_random_model(learner, family):
    df = make_table(300, 18)
    # A random causal model's last state is mostly its position, so the texts get one length.
    df["text"] = [" ".join(["the"] * (8 - len(text.split())) + text.split()) for text in df.text]
    method, learn = CoTraining(), learner(df, family, epoch_steps=40)
    learn.fit(1, 1e-5, cbs=[LayerParti(), method, ConsistencyRamp(0, 0, 0)])
    assert len(method.guessed) == 18 + 40 * 6 and learn.fit_log.unlabeled_used == 40 * 6
    assert (method.guesses.argmax(1) == method.guessed % 3)[18:].float().mean() > 0.8


def test_a_skewed_pool_keeps_its_shares(learner):
    df = make_table(900, 18).query("index < 18 or index % 3 == 0 or index % 30 < 3")
    method = CoTraining()
    learner(df, epoch_steps=60).fit(1, 1e-5, cbs=[method, ConsistencyRamp(0, 0, 0)])
    assert (method.guesses.argmax(1) == 0).float().mean() > 0.65


@pytest.mark.parametrize(("words", "labeled", "blank"), [(5, 60, 9000), (200, 100, 9000), (5, 9000, 100), (5, 60, 0)])
def test_the_plan_fits_the_table(tiny, words, labeled, blank):
    df = pd.DataFrame({"text": "sea " * words, "label": ["a", "b"] * (labeled // 2) + [None] * blank})
    corpus, recipe = read_corpus(df).corpus, get_recipe("co-training")
    rows = make_task(corpus, tiny()).encode(corpus)
    plan, hurried = (planned(recipe, rows, p) for p in (usual_plan(recipe, rows), plan_within(1000, recipe, rows)))
    [ramp] = [cb for cb in plan.callbacks if isinstance(cb, ConsistencyRamp)]
    assert [cb.until for cb in plan.callbacks if isinstance(cb, Contrastive)] == [ramp.start] * (labeled <= 200)
    assert 0 < ramp.start < 1
    assert plan.epochs * plan.epoch_steps * plan.bs * plan.labeled_frac >= 3 * labeled
    assert hurried.epoch_steps < plan.epoch_steps / 3


@pytest.mark.parametrize("valid", [None, make_valid(60)], ids=["folds", "valid"])
def test_where_unlabeled_rows_hurt_the_model_without_them_is_shipped(short_run, tmp_path, valid):
    class Misleading(CoTraining):
        def targets(self, probs, rows):
            target, counted = super().targets(probs, rows)
            return target.roll(int(self.mixed_batches.loader.sampler.n_unlabeled > 0), 1), counted

    recipe = get_recipe("co-training").replace(Misleading(weight=30), without=[CoTraining, Contrastive], lr=3e-3)
    run = short_run(make_table(200, 45), recipe, max_steps=50, valid_df=valid, out=tmp_path).model.provenance
    assert run["check"]["unlabeled"]["answer"] == "hurt" and run["unlabeled_used"] == 0
    assert (predict(tmp_path, make_valid()).eval("prediction == label")).mean() > 0.7
    assert "picked on these same rows" in (tmp_path / "report.html").read_text()


def test_a_time_budget_shortens_it(short_run):
    usual, hurried = (short_run(None, "co-training", check=False, minutes=m).model.provenance for m in (None, 0.01))
    assert hurried["recipe"]["epoch_steps"] < usual["recipe"]["epoch_steps"] / 5


@pytest.mark.parametrize(("given", "pool"), [(CoTraining(pool=50), 50), (CoTraining(), 10_000)])
def test_a_pool_that_the_user_gave_is_kept(short_run, given, pool):
    run = short_run(None, get_recipe("co-training").replace(given), check=False).model.provenance
    assert f"pool={pool}," in str(run["recipe"]["callbacks"])
