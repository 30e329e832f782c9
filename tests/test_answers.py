"""What `predict` adds on request, and `evaluate`."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, make_table, make_valid, spy_on
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import classification_report, confusion_matrix

from fastai_lp import inference
from fastai_lp.all import Classifier, InputError, evaluate, export_onnx, predict, read_table, sample_tickets
from fastai_lp.check import evidence
from fastai_lp.check.promise import promise
from fastai_lp.cli import main
from fastai_lp.explanation import without, word_effects
from fastai_lp.run.record import Check

NEW = sample_tickets("test")[40:]
OF_NO_CLASS = [
    "The volcano erupted at dawn",
    "Who won the 1998 World Cup?",
    "Simmer the lentils with cumin",
    "Mozart was born in Salzburg",
]


def test_top_and_probabilities_agree(tickets):
    classifier = Classifier.load(tickets)
    found = predict(classifier, NEW, top=99, probabilities=True)
    probs = found[[f"probability_{label}" for label in classifier.classes]].to_numpy()
    assert found.index.equals(NEW.index) and probs == pytest.approx(classifier.predict_proba(NEW))
    assert found.filter(like="confidence").to_numpy() == pytest.approx(-np.sort(-probs))
    assert found.prediction_2.tolist() == [classifier.classes[i] for i in probs.argsort()[:, -2]]
    with pytest.raises(InputError, match="already has a column 'prediction_2'"):
        predict(classifier, NEW.assign(prediction_2=1), top=2)


@pytest.mark.parametrize("precision", [0.8, 0.9])
def test_a_promise_is_kept_nine_times_in_ten(precision):
    rng, kept = np.random.default_rng(0), []
    for _ in range(300):
        confidence = rng.uniform(0.5, 1, 200)  # calibrated, so the precision from t up is (1 + t) / 2
        check = Check("validation", 200, coverage=evidence.coverage(confidence, rng.random(200) < confidence))
        try:
            kept.append((1 + promise(check, precision).threshold) / 2 >= precision - 0.02)
        except InputError:
            continue
    assert len(kept) > 150 and np.mean(kept) > 0.9


def test_precision_declines_the_least_sure_and_says_what_to_expect(short_run, tmp_path, capsys):
    valid = make_valid(150)
    valid.loc[::5, "text"] = make_table(150, seed=5).text.str.replace(r"\S+", "the", regex=True)
    learn = short_run(make_table(200, 60), "quick", valid_df=valid, out=tmp_path)
    found = predict(tmp_path, valid, precision=0.95)
    answered = found.prediction.notna()
    assert 0.5 < answered.mean() < 1 and f"about {answered.mean():.0%} of the rows" in capsys.readouterr().out
    assert found.confidence[answered].min() > found.confidence[~answered].max()
    assert (found.prediction == found.label)[answered].mean() >= 0.95
    with pytest.raises(InputError, match=r"too few labels to promise a precision of 0\.999.* 2302 or more"):
        predict(learn, valid, precision=0.999)
    with pytest.raises(InputError, match="no held-out evidence"):
        predict(short_run(None, "quick", check=False), valid, precision=0.5)


def test_texts_of_no_class_are_declined_by_torch_and_onnx_alike(tickets, tmp_path):
    texts = [*NEW.text, *OF_NO_CLASS]
    found, exported = (
        predict(model, texts, reject_unknown=True) for model in (tickets, export_onnx(tickets, tmp_path))
    )
    assert found.prediction[:-4].notna().mean() > 0.85 and found.prediction[-4:].isna().sum() >= 3
    pd.testing.assert_frame_equal(exported, found, atol=2e-3)
    with pytest.raises(InputError, match="can't tell unknown texts"):
        predict(FIXTURES / "classifier-2-bert", texts, reject_unknown=True)

    program = (
        "import sys; from fastai_lp.cli import main; main(sys.argv[1:]); print({'torch', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, "predict", tmp_path, "-", "--reject-unknown", "--explain"]
    lines = subprocess.run(command, input=f"text\n{texts[-1]}\n", capture_output=True, text=True).stdout.splitlines()
    assert lines[1].startswith(f"{texts[-1]},,0.") and lines[2] == "set()"


def test_the_explaining_words_matter_more_than_others(tickets):
    classifier, text = Classifier.load(tickets), "Today the parcel was late again"
    words = predict(classifier, [text], explain=True).explanation[0].split(", ")
    assert words == [word for word, _ in classifier.explain(text)] and words[0] == "parcel"
    whole, theirs, others = classifier.predict_proba([text, without(text, words[:2]), without(text, ["today", "the"])])
    assert whole.max() - theirs[whole.argmax()] > 3 * abs(whole.max() - others[whole.argmax()])
    assert classifier.explain("") == []


@given(st.integers(1, 200), st.data())
def test_the_one_word_that_counts_is_found_in_a_text_of_any_length(n, data):
    word = f"w{data.draw(st.integers(0, n - 1))}"
    text = " ".join(f"w{i}" for i in range(n))
    assert word_effects(text, lambda texts: np.array([word in t.split() for t in texts], float), 256, "ends") == [
        (word, 1)
    ]


def test_a_file_streams_with_its_total(short_run, tmp_path, monkeypatch):
    short_run(None, "quick", out=tmp_path / "m")
    make_table(5000).to_csv(tmp_path / "t.csv", index=False)
    bars = spy_on(monkeypatch, inference, "_bar")
    assert main(["predict", f"{tmp_path}/m", f"{tmp_path}/t.csv", "--top", "2", "--out", f"{tmp_path}/found.csv"]) == 0
    found = read_table(tmp_path / "found.csv")
    assert (bars[0][0], len(found)) == (5000, 5000) and found.confidence_2.str.len().max() <= 6


def test_evaluate_gives_scikit_learns_figures(short_run, tmp_path, capsys):
    test = make_valid(60).assign(label=lambda df: df.label.mask(df.index % 7 == 0, "metal"))
    learn = short_run(make_table(200, 60), "quick")
    extra = pd.DataFrame({"text": "sea", "label": ["wood", None]})
    scores, predicted = evaluate(learn, pd.concat([test, extra]), out=tmp_path), Classifier(learn).predict(test)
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
    assert "no class 'wood'" in capsys.readouterr().err
    assert json.loads((tmp_path / "evaluation.json").read_text())["accuracy"] == scores.accuracy


def test_both_reports_in_a_browser(short_run, tmp_path, browser):
    df, markup = make_table(200, 90), "<img src=x onerror=alert(1)>"
    df = df.assign(label=df.label.replace("water", markup), ticket_id=[f"T-{i + 500}" for i in range(200)])
    df.loc[3, ["text", "label"]] = "zinc iron tin\ncopper zinc <b>", "fruit"
    df.to_csv(tmp_path / "t.csv", index=False)
    short_run(tmp_path / "t.csv", "quick", out=tmp_path / "m")
    df.assign(label=df.label.mask(df.index == 3, markup)).to_csv(tmp_path / "t.csv", index=False)
    assert main(["evaluate", f"{tmp_path}/m", f"{tmp_path}/t.csv", "--out", f"{tmp_path}/e"]) == 0
    for folder in "me":
        page, requests = browser.new_page(viewport={"width": 380, "height": 700}), []
        page.on("request", lambda request, requests=requests: requests.append(request.url))
        page.goto((tmp_path / folder / "report.html").as_uri())
        assert page.locator("tr", has_text="ticket_id T-503").locator("td").nth(1).inner_text() == df.text[3]
        assert page.locator(".matrix th", has_text=markup).count() == 2
        assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True, True]
        assert len(requests) == 1 and not page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_fastais_own_save_and_load_work_with_and_without_familiarity(short_run, tmp_path):
    learn = short_run(None, "supervised")
    learn.path, before = tmp_path, predict(learn, make_valid())
    learn.save("trained")
    learn.fit(1)
    learn.save("further")
    assert predict(learn.load("trained"), make_valid()).prediction.equals(before.prediction)
    with pytest.raises(InputError, match="can't tell unknown texts"):
        predict(learn.load("further"), "sea", reject_unknown=True)
