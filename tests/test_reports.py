"""`evaluate`, and the pages that it and `train` write."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import make_table, make_tagged, make_valid
from sklearn.metrics import classification_report, confusion_matrix, f1_score

from fastai_lp.all import Classifier, InputError, evaluate, predict, train
from fastai_lp.cli import main


def new_rows(n, table):
    """Labeled rows whose texts `table` lacks."""
    return make_valid(n).drop_duplicates("text").loc[lambda df: ~df.text.isin(table.text)].reset_index(drop=True)


@pytest.fixture(scope="module")
def model(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports") / "m"
    train(make_table(200, 60), "quick", model=tiny(), cache=False, out=folder)
    return folder


def test_evaluate_gives_scikit_learns_figures(model, tmp_path):
    test = new_rows(60, make_table(200)).assign(label=lambda df: df.label.mask(df.index % 7 == 0, "metal"))
    scores, predicted = evaluate(model, test, out=tmp_path / "e"), Classifier.load(model).predict(test)
    expected = classification_report(test.label, predicted, output_dict=True)
    assert (scores.accuracy, scores.macro_f1) == pytest.approx(
        (expected["accuracy"], expected["macro avg"]["f1-score"])
    )
    for each in scores.per_class:
        assert (each["precision"], each["recall"]) == pytest.approx(
            [expected[each["label"]][name] for name in ("precision", "recall")]
        )
    matrix = confusion_matrix(test.label, predicted)
    assert {(a, b): rows for a, b, rows in scores.mistakes} == {
        (a, b): matrix[a, b] for a, b in np.argwhere(matrix) if a != b
    }
    assert scores.macro_f1_interval[0] < scores.macro_f1 < scores.macro_f1_interval[1]
    assert scores.commonest["rows"] == (test.label == "metal").sum()
    assert json.loads((tmp_path / "e/evaluation.json").read_text())["accuracy"] == scores.accuracy


def test_macro_f1_is_over_the_classes_that_have_rows(model):
    test = new_rows(60, make_table(200)).replace({"label": {"water": "metal"}})
    expected = f1_score(test.label, Classifier.load(model).predict(test), labels=["fruit", "metal"], average="macro")
    assert evaluate(model, test).macro_f1 == pytest.approx(expected)


def test_unknown_labels_are_mistakes_and_blank_or_trained_rows_are_left_out(model, tmp_path):
    test, odd = (
        new_rows(30, make_table(200)),
        {"text": ["sea lake", "tin tin", "iron", ""], "label": ["wood", "wood", None, "metal"]},
    )
    trained = make_table(5, 5).assign(text=lambda df: df.text.str.upper())
    pd.concat([test, pd.DataFrame(odd), trained]).to_csv(tmp_path / "t.csv", index=False)
    scores = evaluate(model, tmp_path / "t.csv", out=tmp_path / "e")
    assert scores.accuracy == pytest.approx(
        (Classifier.load(model).predict(test) == test.label).sum() / (len(test) + 2)
    )
    saved, page = json.loads((tmp_path / "e/evaluation.json").read_text()), (tmp_path / "e/report.html").read_text()
    keys = "unknown_rows", "blank_rows", "trained_rows", "model", "file", "label_column"
    assert [saved[key] for key in keys] == [2, 2, 5, "m", "t.csv", "label"]
    assert all(
        said in page
        for said in ("model m was scored on the table t.csv", "5 rows trained", "2 rows had no", "missed 2 rows")
    )


def test_a_model_is_not_scored_on_its_own_labels_or_answers(model, learner):
    with pytest.raises(InputError, match="trained on the labels of all these 60 rows"):
        evaluate(model, make_table(200, 60))
    with pytest.raises(InputError, match="no column 'label'"):
        evaluate(model, predict(model, make_valid()[["text"]], top=2))
    learn = learner(epoch_steps=2)
    learn.fit(1)
    assert evaluate(learn, make_table(20, 20)).trained_rows == 12


def test_copies_of_a_text_do_not_narrow_an_interval(model):
    test = new_rows(30, make_table(200))
    once, often = evaluate(model, test), evaluate(model, pd.concat([test] * 10))
    assert often.rows == 10 * once.rows and often.interval == pytest.approx(once.interval)
    assert often.macro_f1_interval == pytest.approx(once.macro_f1_interval)


def test_of_several_labels_the_disputed_one_is_named_with_predicts_figure(short_run, tmp_path):
    learn, test = short_run(make_tagged(200, 100), "quick", multi_label="|"), make_tagged(40, 40, seed=1)
    test.loc[0] = "iron zinc the tin", "fruit|metal"
    [row] = [row for row in evaluate(learn, test, out=tmp_path).doubtful if row["id"] == 0]
    figure = predict(learn, test[:1], probabilities=True).probability_fruit[0]
    assert (row["disputed"], row["confidence"]) == ("fruit", pytest.approx(figure, abs=1e-4))
    assert f"not fruit ({figure:.0%} likely)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("title", ["", "An export,\n,\n"])
def test_wrong_training_labels_are_listed_beside_validation_rows_as_a_spreadsheet_numbers_them(
    short_run, tmp_path, title
):
    df = make_table(400, 400).drop_duplicates("text", ignore_index=True)
    wrong = df.index[df.label == "fruit"][:14]
    df.loc[wrong, "label"] = "metal"
    (tmp_path / "t.csv").write_text(title + df.to_csv(index=False))
    check = Classifier(short_run(tmp_path / "t.csv", "quick", valid_df=make_valid(), out=tmp_path / "m")).record.check
    assert {row["row"] for row in check.training_doubtful} <= set(wrong + 2 + title.count("\n"))
    assert len(check.training_doubtful) == 10 and 0 < check.more_training_doubtful <= 4
    assert f"And {check.more_training_doubtful} more." in (tmp_path / "m/report.html").read_text()


def opened(browser, file):
    page, requests = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert len(requests) == 1 and not page.evaluate("document.documentElement.scrollWidth > innerWidth")
    assert page.eval_on_selector_all("svg polyline", "all => all.map(line => line.points.length > 0)") == [True, True]
    return page


def test_both_reports_in_a_browser(short_run, tmp_path, browser):
    df, markup = make_table(200, 90), "<img src=x onerror=alert(1)>"
    df = df.assign(label=df.label.replace("water", markup), ticket_id=[f"T-{i + 500}" for i in range(200)])
    df.loc[3, ["text", "label"]] = "zinc iron tin\ncopper zinc <b>", "fruit"
    df.to_csv(tmp_path / "t.csv", index=False)
    short_run(tmp_path / "t.csv", "quick", out=tmp_path / "m")
    df.assign(text=df.text + " a", label=df.label.mask(df.index == 3, markup)).to_csv(tmp_path / "t.csv", index=False)
    assert main(["evaluate", f"{tmp_path}/m", f"{tmp_path}/t.csv", "--out", f"{tmp_path}/e"]) == 0
    assert pd.read_csv(tmp_path / "m-review.csv").text[0] == df.text[3]
    for folder, text in (("m", "fruit"), ("e", f"{df.text[3]} a")):
        page = opened(browser, tmp_path / folder / "report.html")
        assert "5 (ticket_id T-503)" in page.inner_text("body")
        assert page.locator("tr", has_text="5 (ticket_id T-503)").locator("td").nth(1).inner_text() == text
        assert page.locator(".matrix th", has_text=markup).count() == 2


def test_77_classes_on_a_phone(tiny, tmp_path, browser):
    names = [f"a_class_whose_long_name_has_no_spaces_{i}" for i in range(77)]
    rng = np.random.default_rng(0)
    df = make_table(900, 0).drop_duplicates("text").assign(label=lambda df: rng.choice(names, len(df)))
    learn = train(df[:600], "quick", model=tiny(), classes=names, out=tmp_path / "m")
    for folder, scores in (("m", Classifier(learn).record.check), ("e", evaluate(learn, df[600:], out=tmp_path / "e"))):
        page = opened(browser, tmp_path / folder / "report.html")
        assert page.locator(".confusions tbody tr:visible").count() == 10
        page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
        assert (
            page.eval_on_selector_all(
                ".scroll", "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
            )
            == 0
        )
        counts = [int(cell.split()[0]) for cell in page.locator(".confusions td:last-child").all_inner_texts()]
        assert sum(counts) == scores.rows - scores.right_rows and counts == sorted(counts, reverse=True)
        recalls = page.locator(".classes td[data-name=recall]").all_inner_texts()
        assert len(recalls) == 77 and recalls[0] == "0.0%" and max(recalls) != "0.0%"
