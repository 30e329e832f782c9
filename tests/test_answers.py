"""What `predict` adds on request."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, make_table, make_valid, spy_on
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from fastai_lp.all import Classifier, InputError, predict, read_table, sample_tickets
from fastai_lp.cli import main
from fastai_lp.runtime import inference
from fastai_lp.runtime.decision import Decision
from fastai_lp.runtime.explanation import without, word_effects
from fastai_lp.stats import promise
from fastai_lp.stats.metrics import coverage
from fastai_lp.stats.promise import lowest_threshold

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


def promised(confidence, right, precision):
    curve = coverage(confidence, right, np.ones(len(right)))
    try:
        return Decision(coverage=[[*point, point[1] / len(right)] for point in curve]).promise(precision)
    except InputError:
        return None


@pytest.mark.parametrize("rows", [60, 200, 500])
def test_a_precision_just_out_of_reach_is_promised_in_at_most_a_tenth_of_runs(rows):
    rng, counts = np.random.default_rng(0), np.arange(1.0, rows + 1)
    made = [lowest_threshold(counts, (rng.random(rows) < 0.89).cumsum(), rows, 0.9) is not None for _ in range(600)]
    assert 0 < np.mean(made) <= 0.1


@pytest.mark.parametrize("precision", [0.8, 0.9])
def test_a_promise_is_kept_nine_times_in_ten_and_is_worth_having(precision):
    rng, promises = np.random.default_rng(0), []
    for _ in range(100):
        confidence = 1 - 0.5 * rng.random(500) ** 2  # calibrated, so the surest share s has a precision of 1 - s² / 6
        promises.append(promised(confidence, rng.random(500) < confidence, precision))
    shares = np.array([np.sqrt(2 * (1 - promise.threshold)) if promise else 0 for promise in promises])
    assert (1 - shares**2 / 6 >= precision).mean() >= 0.9
    assert shares.mean() > 0.75 * min(1, np.sqrt(6 * (1 - precision)))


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


def test_texts_of_no_class_are_declined_by_torch_and_onnx_alike(tickets, exports):
    found = predict(tickets, [*NEW.text, *OF_NO_CLASS], reject_unknown=True)
    assert found.prediction[:-4].notna().mean() > 0.85 and found.prediction[-4:].isna().sum() >= 3
    texts = [*make_valid().text, *OF_NO_CLASS]
    found, exported = (predict(exports / name, texts, reject_unknown=True) for name in ("model", "onnx"))
    assert 0 < found.prediction.isna().mean() < 0.5
    pd.testing.assert_frame_equal(exported, found, atol=2e-3)
    with pytest.raises(InputError, match="can't tell unknown texts"):
        predict(FIXTURES / "classifier-2-bert", texts, reject_unknown=True)

    program = (
        "import sys; from fastai_lp.cli import main; main(sys.argv[1:]); print({'torch', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, "predict", exports / "onnx", "-", "--reject-unknown", "--explain"]
    lines = subprocess.run(command, input=f"text\n{texts[-1]}\n", capture_output=True, text=True).stdout.splitlines()
    assert lines[1].startswith(f"{texts[-1]},,0.") and lines[2] == "set()"


def test_the_explaining_words_matter_more_than_others(tickets):
    classifier, text = Classifier.load(tickets), "Today my parcel arrived broken again"
    words = predict(classifier, [text], explain=True).explanation[0].split(", ")
    assert words == [word for word, _ in classifier.explain(text)] and words[0] in ("parcel", "arrived")
    whole, theirs, others = classifier.predict_proba(
        [text, without(text, words[:2]), without(text, ["today", "again"])]
    )
    assert whole.max() - theirs[whole.argmax()] > 3 * max(0.02, whole.max() - others[whole.argmax()])
    assert classifier.explain("") == []


@given(st.integers(1, 200), st.data())
def test_the_one_word_that_counts_is_found_in_a_text_of_any_length(n, data):
    word = f"w{data.draw(st.integers(0, n - 1))}"
    text = " ".join(f"w{i}" for i in range(n))
    assert word_effects(text, lambda texts: np.array([word in t.split() for t in texts], float), 256, "ends") == [
        (word, 1)
    ]


def test_a_file_streams_with_its_total(exports, tmp_path, monkeypatch):
    make_table(5000).to_csv(tmp_path / "t.csv", index=False)
    bars = spy_on(monkeypatch, inference, "progress_bar")
    assert (
        main(["predict", f"{exports}/model", f"{tmp_path}/t.csv", "--top", "2", "--out", f"{tmp_path}/found.csv"]) == 0
    )
    found = read_table(tmp_path / "found.csv")
    assert (bars[0][0], len(found)) == (5000, 5000) and found.confidence_2.str.len().max() <= 6


def test_an_empty_text_gets_no_answer(tickets):
    found = predict(tickets, ["", " \n", "Where is my parcel?"], top=2, probabilities=True, reject_unknown=True)
    assert found.drop(columns="text").isna().all(axis=1).tolist() == [True, True, False]
    assert Classifier.load(tickets).predict(["", "Where is my parcel?"]) == [None, "delivery"]


def test_a_classifier_pickles_and_embeds_whatever_runs_it(exports, capsys):
    both = [Classifier(exports / name) for name in ("model", "onnx")]
    torch_vectors, onnx_vectors = (pickle.loads(pickle.dumps(each)).embed(make_valid(40)) for each in both)
    assert torch_vectors.shape == (40, 32) and onnx_vectors == pytest.approx(torch_vectors, abs=1e-3)
    assert capsys.readouterr() == ("", "")


def test_a_pickled_onnx_scorer_opens_under_its_stored_name(exports):
    classifier = Classifier(exports / "onnx")
    stored = pickle.dumps(classifier, protocol=2).replace(b"\nOnnxScorer\n", b"\nOnnxClassifier\n")
    assert b"OnnxClassifier" in stored and pickle.loads(stored).predict("apple pear") == ["fruit"]


@settings(max_examples=300)
@given(st.floats(0.5, 2e4), st.floats(0.01, 0.999))
def test_the_chance_is_scipys_wherever_a_promise_could_be_made(answers, precision):
    right = np.linspace(1e-6, answers, 400)
    found, wanted = promise._chance(answers, right, precision), special.betainc(right, answers - right + 1, precision)
    assert found.clip(max=promise.RISK) == pytest.approx(wanted.clip(max=promise.RISK), abs=1e-9)
