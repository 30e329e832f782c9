import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import BROWSER, make_table, make_valid
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from fastai_lp.all import Baseline, Callback, InputError, Recipe, compare, plot_comparison, train
from fastai_lp.cli import main
from fastai_lp.compare import core, runs
from fastai_lp.compare.statistics import advice, paired_difference, summarise
from fastai_lp.corpus.labels import UNLABELED
from fastai_lp.stats.folds import cross_validation


@pytest.fixture
def trained(monkeypatch):
    """The recipe, table and learner of each fit that compare makes."""
    fits, run_job = [], runs.run_job

    def spy(method, job, corpus, valid):
        fits.append((method.recipe, corpus.items, (trained := run_job(method, job, corpus, valid)).learn))
        return trained

    monkeypatch.setattr(runs, "run_job", spy)
    return fits


@pytest.fixture
def quick(tiny):
    def run(methods=("supervised", "te"), labels=(6,), df=None, **kwargs):
        defaults = {"test_df": make_valid(), "model": tiny(), "max_steps": 4, "epochs": 1, "seeds": 1}
        return compare(make_table(90, 60) if df is None else df, methods, labels, **(defaults | kwargs))

    return run


def test_methods_share_their_labels_and_seeds_draw_other_ones(quick, trained):
    results = quick(labels=[6, "all"], seeds=2)
    assert results[["labels", "seed", "method"]].to_numpy().tolist() == [
        [labels, seed, method] for labels in (6, 60) for seed in (0, 1) for method in ("supervised", "te")
    ]
    tables = [table for _, table, _ in trained]
    assert tables[0].equals(tables[1]) and not tables[0].equals(tables[2])
    assert tables[0].label.value_counts().tolist() == [2, 2, 2] and len(tables[0]) == 90


def test_test_rows_cannot_change_the_model(quick, trained):
    quick(["te"])
    quick(["te"], test_df=make_valid(9).assign(label="water"))
    a, b = (learn.model.state_dict() for *_, learn in trained)
    assert all(a[name].equal(b[name]) for name in a)


def test_a_test_text_that_has_a_training_label_is_not_scored(quick, capsys):
    df, scored = make_table(90, 60), []

    def fit(labeled, seed):
        return lambda table: scored.extend(table.text) or np.ones((len(table), 3)) / 3

    copies = df.assign(text=df.text.str.upper(), label=make_table(90, 90).label)[55:65]  # half have a training label
    quick([Baseline("even", fit)], df=df, test_df=copies)
    assert scored == copies.text[5:].tolist() and "5 test rows are left out" in capsys.readouterr().out
    with pytest.raises(InputError, match="Every test text has a label in training"):
        quick(df=df, test_df=copies[:5])


def test_a_class_that_draws_no_label_is_scored_as_missed(quick, trained):
    df = make_table(90, 90).query("label != 'fruit' or index == 0")
    row = quick(["supervised"], df=df, draw="random", test_df=make_valid().query("label == 'fruit'")).iloc[0]
    assert "fruit" not in set(trained[0][1].label) and row.accuracy == 0


@given(st.lists(st.tuples(st.sampled_from([0, 1, UNLABELED]), st.integers(0, 15)), max_size=40), st.integers(0, 5))
def test_folds_score_each_label_once_and_never_split_a_group(rows, seed):
    targets, groups = np.array([*((i % 2, 100 + i) for i in range(6)), *rows]).T
    folds = list(cross_validation(targets, groups, 3, seed))
    assert sorted(np.concatenate([scored for _, scored in folds])) == list(np.flatnonzero(targets != UNLABELED))
    assert not any(set(groups[train]) & set(groups[scored]) for train, scored in folds)


def test_without_a_test_table_it_cross_validates(quick, trained):
    df = make_table(60, 30).drop_duplicates("text")
    results = quick(["supervised"], ["all"], pd.concat([df, df.assign(text=df.text.str.upper())]), test_df=None)
    assert len(results) == 1 and len(trained) == 3 and results.labeled_rows[0] == 40
    assert all(table.text.str.lower().value_counts().eq(2).all() for _, table, _ in trained)
    with pytest.raises(InputError, match="Can't cross-validate"):
        quick(labels=["all"], df=make_table(labeled=4), test_df=None)


def test_finished_runs_are_kept_but_not_reused_for_other_data_or_settings(quick, trained, tmp_path):
    first = quick(["supervised"], out=tmp_path)
    both = quick(out=tmp_path)
    assert [recipe.name for recipe, *_ in trained] == ["supervised", "te"]
    pd.testing.assert_frame_equal(both[:1], first)
    assert pd.read_csv(tmp_path / "results.csv").accuracy.tolist() == pytest.approx(both.accuracy.tolist())
    quick(["te"], out=tmp_path, max_steps=5)
    quick(["te"], out=tmp_path, df=make_table(90, 60, seed=3))
    quick([Recipe("te", lr=1e-2)], out=tmp_path)
    assert len(trained) == 5


def test_callbacks_that_differ_only_in_a_list_are_other_runs(quick, trained, tmp_path):
    class Milestones(Callback):
        def __init__(self, steps):
            self.steps = steps

    for steps in ([1, 2], [1, 3], np.array([1, 4]), [1, 2]):
        quick([Recipe("mine", [Milestones(steps)])], out=tmp_path)
    assert len(trained) == 3


def test_auto_is_compared_by_default(tiny):
    results = compare(make_table(), test_df=make_valid(), model=tiny(), max_steps=4, seeds=1)
    assert results.method.tolist() == ["supervised", "pi", "te", "auto"]


@pytest.mark.parametrize("methods", [["quick", "auto"], ["supervised"]])
def test_a_run_is_the_same_whatever_ran_before_it(quick, methods):
    def last_run(*args, **options):
        results = quick(*args, epochs=None, check=True, **options)
        return results.iloc[-1][["steps", "unlabeled_used", "accuracy", "calibration_error", "estimate"]].tolist()

    assert last_run(methods, [9, 18], seeds=2) == last_run(methods[-1:], [18], seeds=[1])


def test_a_baseline_gets_the_same_labels_and_its_scores_are_checked(quick, trained):
    given = []

    def always_metal(labeled, seed):
        given.append(labeled)
        return lambda table: np.tile([0.1, 0.8, 0.1], (len(table), 1))

    row = quick(["supervised", Baseline("metal", always_metal)]).iloc[1]
    assert given[0].text.tolist() == trained[0][1].dropna().text.tolist()
    assert (row.accuracy, row.calibration_error) == pytest.approx((1 / 3, 0.8 - 1 / 3))
    with pytest.raises(InputError, match="Give rows × classes"):
        quick([Baseline("odd", lambda *_: lambda table: table.text.str.len())])


def test_the_command_sweeps_split_levels(tiny, tmp_path, trained):
    make_table().to_csv(tmp_path / "t.csv", index=False)
    flags = f"--methods supervised,pi --split-levels 0,2 --seeds 1 --folds 2 --max-steps 2 --model {tiny()}"
    assert main(["compare", str(tmp_path / "t.csv"), "--out", str(tmp_path / "out"), *flags.split()]) == 0
    assert pd.read_csv(tmp_path / "out/results.csv").method.tolist() == ["supervised", "pi, 0 frozen", "pi, 2 frozen"]
    assert "LayerParti(n_frozen=2" in json.dumps(trained[-1][0].settings())


def test_the_page_gives_the_labels_that_were_trained_on(quick, trained, tmp_path):
    df = make_table(60, 30).drop_duplicates("text")
    quick(["supervised"], ["all"], df, test_df=None, out=tmp_path)
    given, used = df.label.count(), round(np.mean([table.label.count() for _, table, _ in trained]))
    page = (tmp_path / "report.html").read_text()
    assert used < given and f">{used}</td>" in page and f">{given}</td>" not in page


def test_an_interrupted_comparison_leaves_no_page_of_the_one_before(quick, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    quick(out=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        quick(["supervised", Recipe("mine", [Callback(before_fit=interrupt)])], out=tmp_path)
    assert pd.read_csv(tmp_path / "results.csv").method.tolist() == ["supervised"]
    assert "1 of 2 runs are done" in (tmp_path / "report.html").read_text()


def test_the_interval_joins_the_seeds_and_the_rows():
    def run(right):
        return runs.Run({"accuracy": right / 400}, np.ones(400, int), (np.arange(400) < right).astype(int))

    # The same 40 of 400 rows are gained each time: 1.96 × sqrt(0.1 × 0.9 / 400) = 0.0294.
    steady = paired_difference([run(240)] * 3, [run(200)] * 3, "accuracy")
    assert (steady.mean, steady.margin(3)) == pytest.approx((0.1, 0.0294), rel=0.1)
    # Gains of 0, 0.1 and 0.2 add 4.303 × 0.1 / sqrt(3) = 0.248.
    unsteady = paired_difference([run(200), run(240), run(280)], [run(200)] * 3, "accuracy")
    assert unsteady.margin(3) == pytest.approx(0.249, abs=0.003)
    assert unsteady.seeds_needed() == 7  # 2.447 × 0.1 / sqrt(7) = 0.092; with six seeds, 0.105


def advice_for(**methods):
    """Each method is its seconds, and then its right answers among 1,000 for each seed."""
    found = []
    for method, (seconds, *rights) in methods.items():
        row = {"method": method, "labels": 30, "labeled_rows": 30, "seconds": seconds, "stages": ""}
        answers = [(np.arange(1000) < right).astype(int) for right in rights]
        found += [runs.Run(row | {"accuracy": each.mean()}, np.ones(1000, int), each) for each in answers]
    return advice(summarise(found, "accuracy"))


def test_an_unproved_lead_names_the_leader_and_what_would_settle_it():
    said = advice_for(supervised=(5, 300, 400), quick=(50, 820, 740))
    assert "quick leads supervised by 43.0 ± 114" in said and "it would take about 3 seeds" in said
    assert said.endswith("use quick.")
    assert "more rows to score" in advice_for(te=(5, 801, 801), pi=(5, 800, 800))
    assert "One seed can't tell" in advice_for(te=(5, 900), pi=(5, 800))


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(400, 600), st.integers(400, 600)), min_size=2, max_size=4))
def test_the_method_advised_is_never_more_than_a_point_behind(methods):
    means = {f"m{i}": sum(rights) / 20 for i, (_, *rights) in enumerate(methods)}
    [advised] = re.findall(r"[Uu]se (m\d)", advice_for(**dict(zip(means, methods, strict=True))))
    assert means[advised] >= max(means.values()) - 1.001


def test_ulmfit_never_runs_without_its_language_model_stage(quick, tiny, trained, monkeypatch):
    with pytest.raises(InputError, match="ulmfit can't be compared without its language-model stage"):
        quick(["te", "ulmfit"], model=tiny("headless"))
    assert not trained
    monkeypatch.setattr(core, "DEFAULT_LM", tiny())
    for model in (None, core.DEFAULT_MODEL):
        results = quick(["te", "ulmfit"], model=model)
        assert set(results.model) == {tiny()} and "lm-all" in results.stages[1]


def test_a_run_from_the_cache_is_charged_for_its_reading(quick, monkeypatch):
    monkeypatch.setattr(runs, "seconds_per_row", lambda rows, read: 100)
    first, second = quick(["quick"], epochs=None, seeds=2).seconds
    assert first < 100 and second > 100 * 50
    assert quick(["quick"], epochs=None, cache=False).seconds[0] < 100


def test_the_plot_has_each_methods_mean_and_seeds(quick):
    results = quick(labels=[6, 12], seeds=2)
    ax = plot_comparison(results)
    means = 100 * results.groupby(["method", "labels"]).accuracy.mean()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["supervised", "te"]
    assert list(ax.lines[2].get_ydata()) == pytest.approx(means["te"].tolist()) and len(ax.lines[3].get_ydata()) == 4
    assert plot_comparison(results.query("labels == 6"), "macro_f1").get_xlabel() == "macro-F1, %, with 6 labels"
    with pytest.raises(InputError, match="no column 'f1'"):
        plot_comparison(results, "f1")


@pytest.mark.skipif(not BROWSER, reason="needs chromium or google-chrome on PATH")
@pytest.mark.slow
def test_both_reports_in_a_browser_load_nothing_and_keep_text_as_text(quick, tiny, tmp_path):
    odd = "<b>$x^$</b>"
    quick(["supervised", Recipe(odd)], [6, 12], seeds=2, out=tmp_path / "compare")
    train(make_table().replace({"label": {"fruit": odd}}), model=tiny(), max_steps=4, out=tmp_path / "train")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for name in ("train", "compare"):
            page.goto(Path(tmp_path, name, "report.html").as_uri())
            assert odd in page.inner_text("body") and page.locator("b").count() == 0
        assert page.inner_text(".lead").startswith("With 12 labels")
        assert page.locator("tbody tr").count() == 4
        assert page.evaluate("document.querySelector('img').naturalWidth") > 300
    assert len([url for url in requests if not url.startswith("data:")]) == 2
