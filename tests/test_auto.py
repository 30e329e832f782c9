"""`auto` and `quick`, from a table to a model."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FAMILIES, make_pairs, make_table, make_valid, spy_on, weights
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score

from fastai_lp.all import (
    SWA,
    Classifier,
    ConsistencyRamp,
    Contrastive,
    Distillation,
    InputError,
    LayerParti,
    MeanTeacher,
    TrainingWarning,
    get_recipe,
    predict,
    sample_tickets,
    train,
)
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.data.tasks import MULTILINGUAL_MODEL, make_task
from fastai_lp.methods import pool
from fastai_lp.methods.panel import Panel
from fastai_lp.methods.plan import plan_within, student_recipe, usual_plan
from fastai_lp.methods.pool import ENGLISH_PANEL
from fastai_lp.methods.recipe import HEAD_RATE
from fastai_lp.models.huggingface import TransformerBackbone
from fastai_lp.views.cache import FeatureCache
from fastai_lp.views.encoder import Encoder, reading_cost

AUTO = get_recipe("auto")


def accuracy_of(learn):
    return predict(learn, make_valid(90)).eval("prediction == label").mean()


def recipe_of(learn):
    return learn.model.provenance["recipe"]


@pytest.mark.parametrize("family", [*FAMILIES, "t5", "modernbert"])
def test_the_vote_labels_the_pool_well_even_with_a_random_model(tiny, monkeypatch, family):
    readings = spy_on(monkeypatch, Panel, "read")
    learn = train(make_table(300, 18), model=tiny(family), max_steps=6, check=False)
    [(*_, unseen, voted)] = readings
    assert (voted.guesses.logits.argmax(1) == voted.places % 3)[18:].mean() > 0.9
    assert learn.model.provenance["unlabeled_used"] + len(unseen) == make_table(300).text.nunique() - 18


@pytest.mark.parametrize("model", ENGLISH_PANEL)
def test_each_view_of_a_real_encoder_tells_the_classes_by_itself(model):
    """The n-grams would cover for a broken one."""
    corpus = read_corpus(sample_tickets("test")).corpus
    features = Encoder(make_task(corpus, model), FeatureCache()).read(corpus, np.arange(len(corpus)))
    assert len(features.vectors) == 6 and (features.scores[model].argmax(1) == corpus.targets).mean() > 0.6
    for name, vectors in {**features.vectors, "embedding": features.embedding}.items():
        assert cross_val_score(RidgeClassifier(), vectors, corpus.targets).mean() > (
            0.45 if "opening" in name else 0.75
        ), name
    assert len({vectors.tobytes() for vectors in features.vectors.values()}) == 6


@pytest.mark.parametrize(("readable", "teachers"), [(300, ["small"]), (3000, ["medium"]), (30_000, ["large"])])
def test_more_time_buys_larger_teachers_unless_some_were_named(tiny, monkeypatch, readable, teachers):
    models = {"small": tiny(), "medium": tiny("roberta"), "large": tiny("distilbert")}
    larger = [
        pool.LargerPanel((models[size],), times * reading_cost(3, 32)) for size, times in (("large", 9), ("medium", 2))
    ]
    monkeypatch.setattr(pool, "ENGLISH_PANEL", (models["small"],))
    monkeypatch.setattr(pool, "LARGER_PANELS", tuple(larger))
    monkeypatch.setattr(pool, "readable_within", lambda *_: readable)
    chosen, named = (
        train(make_table(), minutes=1, max_steps=6, check=False, model=m).model.provenance for m in (None, tiny())
    )
    assert chosen["teachers"] == [models[size] for size in teachers] and named["teachers"] == [tiny()]


def test_quick_leaves_the_layers_as_they_were_and_auto_trains_only_the_upper_ones(short_run, tiny):
    def moved(learn):
        stock = TransformerBackbone.load(tiny()).state_dict()
        return {name for name, value in learn.model.backbone.state_dict().items() if not value.equal(stock[name])}

    quick, auto = (short_run(make_table(300, 18), method, max_steps=30, check=False) for method in ("quick", "auto"))
    assert not moved(quick) and quick.model.provenance["steps"] == 0
    assert moved(auto) and not any("embeddings" in name or "layer.0" in name for name in moved(auto))
    assert accuracy_of(quick) > 0.8 and accuracy_of(auto) > 0.8
    assert len(auto.model.backbone.layer_groups()) - 1 == auto.model.provenance["student_layers"]


def test_the_fit_that_leaves_unlabeled_rows_out_on_purpose_does_not_warn_of_that(short_run, recwarn):
    check = Classifier(short_run(valid_df=make_valid())).record.check
    assert check.unlabeled is not None and not [w for w in recwarn if "had no effect" in str(w.message)]


@pytest.mark.slow
def test_the_default_panel_on_the_sample():
    classifier, test = Classifier(train(sample_tickets(), "quick")), sample_tickets("test")
    accuracy = (classifier.predict(test) == test.label).mean()
    assert accuracy > 0.85 and classifier.record.teachers == list(ENGLISH_PANEL)
    assert classifier.predict_proba(test).max(1).mean() == pytest.approx(accuracy, abs=0.12)


def test_the_student_is_the_model_named_or_else_the_teacher_that_follows_the_vote_best(short_run, tiny, monkeypatch):
    loads = spy_on(monkeypatch, TransformerBackbone, "load")
    assert short_run(None, "quick").model.provenance["teachers"] == [tiny()] == list({name for name, *_ in loads})
    assert short_run(None, "quick", model=tiny("gpt2"), teachers=[tiny()]).dls.task.model == tiny("gpt2")
    assert short_run(None, "quick", model=None, teachers=[tiny("gpt2"), tiny()]).dls.task.model == tiny()
    with pytest.warns(TrainingWarning, match="teachers are not used"):
        short_run(None, "te", teachers=[tiny("gpt2")])


@pytest.mark.parametrize("method", ["auto", "quick"])
def test_unlabeled_texts_change_the_model_unless_they_are_switched_off(short_run, method):
    def result(seed, unlabeled):
        recipe, extra = get_recipe(method).replace(unlabeled=unlabeled), make_table(60, 0, seed)
        return weights(short_run(make_table(12), recipe, unlabeled_df=extra, check=False), slice(-1, None))

    assert not result(1, True).equal(result(2, True))
    torch.testing.assert_close(result(1, False), result(2, False))


@pytest.mark.parametrize("method", ["auto", "quick"])
@pytest.mark.filterwarnings("ignore::fastai_lp.all.TrainingWarning")
def test_odd_tables_train_and_report(short_run, tmp_path, method):
    for df in (make_table(4, 3), make_table(12)):  # one label a class; no blanks
        assert weights(short_run(df, method, out=tmp_path)).isfinite().all()
        assert predict(tmp_path, df.dropna()).eval("prediction == label").all()
    short_run(make_table(40).assign(text="sea"), method, out=tmp_path)  # one text, with every label
    assert Classifier.load(tmp_path).predict_proba("sea")[0] == pytest.approx([1 / 3] * 3, abs=0.05)


def test_pairs_and_a_preset(short_run):
    assert "TemporalEnsembling" in str(recipe_of(short_run(make_pairs(), pair_col="answer", check=False)))
    assert recipe_of(short_run(preset="paper"))["name"] == "te"
    assert (
        predict(short_run(make_pairs(), "quick", pair_col="answer"), make_pairs(50, 1))
        .eval("prediction == label")
        .all()
    )


@pytest.mark.parametrize("options", [{}, {"df": make_pairs(), "pair_col": "answer"}], ids=["texts", "pairs"])
def test_callbacks_and_settings_that_the_user_gave_are_kept(short_run, options):
    mine = AUTO.replace(SWA(), LayerParti(n_frozen=3, noise=0.25), bs=6, epochs=2, head="concat")
    ran = recipe_of(short_run(method=mine, check=False, **options))
    assert {"SWA", "LayerParti"} <= {cb.partition("(")[0] for cb in ran["callbacks"]}
    assert "n_frozen=3, noise=0.25" in str(ran["callbacks"])
    assert (ran["bs"], ran["epochs"], ran["head"]) == (6, 2, "concat")


def test_the_phases_follow_the_users_ramp_or_contrastive_share(short_run):
    for given_cb in (Contrastive(until=0.3), ConsistencyRamp(start=0.3)):
        ran = str(recipe_of(short_run(None, AUTO.replace(given_cb, Distillation(weight=2)), check=False)))
        assert "until=0.3" in ran and "start=0.3" in ran and "Distillation(weight=2," in ran
    with pytest.raises(InputError, match="takes no callbacks"):
        short_run(None, get_recipe("quick").replace(SWA()))


def test_another_term_takes_the_place_of_distillation_and_learns_from_the_pool(short_run, capsys):
    run = short_run(None, AUTO.replace(MeanTeacher()), max_steps=60, check=False).model.provenance
    assert "MeanTeacher" in str(run["recipe"]) and "Distillation" not in str(run["recipe"]) and run["view_weights"]
    assert "The classifier used 0" not in capsys.readouterr().out


def test_a_distillation_of_the_users_is_left_out_where_there_is_no_vote(short_run):
    ran = str(recipe_of(short_run(make_pairs(), AUTO.replace(Distillation(2)), pair_col="answer", check=False)))
    assert "TemporalEnsembling" in ran and "Distillation" not in ran


def test_a_tiny_budget_says_beforehand_what_it_leaves_out(short_run, capsys):
    run = short_run(make_table(3000), minutes=0.01).model.provenance
    said = capsys.readouterr().out
    assert said.index("most of them unread") < said.index("The student is") and "no time for fine-tuning" in said
    assert run["steps"] == 0 and run["check"]["rows"] == 12
    with pytest.raises(InputError, match="Only auto"):
        short_run(None, "te", minutes=1)


@pytest.mark.parametrize(("words", "labeled"), [(5, 60), (200, 100), (5, 3000)])
def test_more_time_never_plans_less_and_fine_tuning_waits_for_the_pool(tiny, words, labeled):
    df = pd.DataFrame({"text": "sea " * words, "label": ["a", "b"] * (labeled // 2) + [None] * 9000})
    corpus = read_corpus(df).corpus
    rows = make_task(corpus, tiny()).encode(corpus)
    usual = usual_plan(rows, AUTO.fine_tune)
    assert bool(usual.first_steps) == (labeled == 60)

    @given(st.integers(0, 60_000), st.integers(0, 60_000))
    def check(first, second):
        less, more = (plan_within(readable, usual, rows, AUTO.fine_tune) for readable in sorted([first, second]))
        assert less.pool <= more.pool and less.first_steps <= more.first_steps
        assert not less.taught_steps or (less.pool >= usual.pool and more.taught_steps)

    check()


@pytest.mark.parametrize(("classes", "labeled", "share"), [(8, 320, 1), (64, 320, 0.5), (64, 128, 1), (64, 640, 1)])
def test_a_student_that_is_only_polished_learns_slower_if_a_batch_lacks_most_classes(tiny, classes, labeled, share):
    labels = [number % classes for number in range(labeled)] + [None] * 2000
    corpus = read_corpus(pd.DataFrame({"text": [f"sea {i}" for i in range(len(labels))], "label": labels})).corpus
    rows = make_task(corpus, tiny()).encode(corpus)
    recipe = student_recipe(AUTO.fine_tune, rows, usual_plan(rows, AUTO.fine_tune), depth=2, max_steps=None)
    assert (recipe.lr_factor, recipe.head_lr) == (share, share * HEAD_RATE)


@pytest.mark.parametrize(
    ("text", "teachers"),
    [
        ("送餐太慢了，菜都凉了", [MULTILINGUAL_MODEL]),
        ("Mein Paket ist leider nie angekommen", [MULTILINGUAL_MODEL]),
        ("lol ok c u at 5, dont b late", list(ENGLISH_PANEL)),
    ],
)
def test_other_languages_get_the_multilingual_panel_with_a_note(capsys, text, teachers):
    assert list(pool.default_teachers(read_corpus(make_table().assign(text=text)).corpus)) == teachers
    assert ("not in English" in capsys.readouterr().out) == (teachers == [MULTILINGUAL_MODEL])


@pytest.mark.parametrize(
    ("text", "cause"), [("送餐太慢了，菜都凉了", "unknown to it"), ("Wo bleibt mein Paket?", "only English")]
)
def test_a_named_model_that_cannot_read_the_texts_is_kept_with_a_warning(text, cause):
    df = make_table(12).assign(text=[f"{text} {i}" for i in range(12)])
    with pytest.warns(TrainingWarning, match=f"can't read these texts well: .*{cause}"):
        assert train(df, "quick", model=ENGLISH_PANEL[1], check=False).dls.task.model == ENGLISH_PANEL[1]


def test_from_random_weights_it_trains_by_temporal_ensembling(short_run, capsys):
    run = short_run(None, get_recipe("auto").replace(pretrained=False), check=False).model.provenance
    assert "From random weights, auto trains by temporal ensembling" in capsys.readouterr().out
    assert run["stages"] == ["classifier"] and run["unlabeled_used"] > 0
