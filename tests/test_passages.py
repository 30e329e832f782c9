"""Long texts whose labels are told by one passage."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import FILLER, TOPICS, make_buried, make_table, spy_on
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import (
    Classifier,
    InputError,
    compare,
    distill,
    export_onnx,
    export_transformers,
    load_classifier,
    predict,
    train,
)
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.methods.panel import frozen_encoders
from fastai_lp.runtime import passages
from fastai_lp.runtime.passages import LONGEST_PASSAGE, Finder, best_run, hashed_words
from fastai_lp.views import passages as searching
from fastai_lp.views.passages import in_passages

GREETING = "thank you for calling and please note that we record this call for training"


def holds(found, wanted):
    return [passage in text and len(text) < 150 for text, passage in zip(found, wanted, strict=True)]


@pytest.fixture
def search(tiny):
    def run(df, uses_pool=True, **options):
        corpus = read_corpus(df.drop(columns="passage", errors="ignore"), **options).corpus
        found, finder = in_passages(corpus, frozen_encoders(corpus, model=tiny()), uses_pool)
        return found.texts.text.tolist(), finder

    return run


@pytest.fixture(scope="session")
def buried(tiny, build_once):
    def build(folder):
        train(make_buried()[["text", "label"]], "quick", model=tiny(), mixed_precision=False, cache=False, out=folder)

    return build_once("buried", build)


NEW = make_buried(30, 30, seed=1)


@given(st.lists(st.integers(-5, 5), min_size=3, max_size=20), st.integers(1, 3))
def test_the_best_run_is_the_best_of_all(weights, shortest):
    words = hashed_words("word " * len(weights))

    def worth(start, stop):
        return sum(weights[start:stop]) + passages._SENTENCE_BONUS * (start == 0)

    run, n = best_run(words, np.array(weights), shortest), len(weights)
    assert run.stop - run.start >= shortest
    assert worth(run.start, run.stop) == max(worth(i, j) for i in range(n) for j in range(i + shortest, n + 1))


@given(st.text(max_size=40), st.text("ab.\n 水ßİ\ud800", max_size=30), st.integers(0, 60), st.sampled_from([-1.0, 1.0]))
def test_a_passage_is_a_short_part_of_its_text_and_its_own_passage(first, second, times, unmet):
    text, finder = (first + second) * times, Finder(dict.fromkeys(hashed_words(second).tolist(), 1.0), unmet, 8)
    found = finder(text)
    assert found in text and len(hashed_words(found)) <= LONGEST_PASSAGE and finder(found) == found
    assert bool(found.strip()) == bool(text.strip())


def test_a_text_is_searched_up_to_the_limit(monkeypatch):
    finder, text = Finder({int(hashed_words("needle")[0]): 9.0}, -1.0, 8), "hay " * 200_000 + "needle" + " hay" * 9
    assert "needle" in finder(text)
    monkeypatch.setattr(passages, "MOST_CHARACTERS", 1000)
    assert "needle" not in finder(text)


def test_passages_are_found_past_a_greeting_that_every_text_has(search):
    df = make_buried(others=[*FILLER, *(f"word{number}" for number in range(300))])
    found, finder = search(df.assign(text=GREETING + " " + df.text))
    assert np.mean(holds(found, df.passage)) > 0.9 and "calling" not in finder(f"{GREETING} {NEW.text[0]}")


def test_chinese_needs_no_spaces(search, monkeypatch):
    """The tiny model knows no Chinese, so it is shown the words that the characters stand for."""
    words = [*FILLER, *(word for each in TOPICS.values() for word in each)]
    characters = {word: chr(0x4E00 + number) for number, word in enumerate(words)}
    df = make_buried()
    for column in ("text", "passage"):
        df[column] = ["".join(map(characters.get, text.split())) for text in df[column]]
    back = {ord(character): f"{word} " for word, character in characters.items()}
    monkeypatch.setattr(
        "fastai_lp.data.rows.passages_of", lambda texts, _: texts.map(lambda text: text.translate(back))
    )
    assert all(holds(search(df)[0], df.passage))


def test_hints_and_several_labels_find_them_too(search):
    df = make_buried()
    assert all(holds(search(df.assign(llm=df.label, label=None), hint_col="llm")[0], df.passage))
    several = df.label.replace({"fruit": "fruit|food"})
    assert all(holds(search(df.assign(label=several), multi_label="|")[0], df.passage))


def test_short_texts_blanks_and_copies_among_long_ones_keep_their_rows(search):
    df, short = make_buried(), pd.concat([make_table(20, 6), pd.DataFrame({"text": [" "]})])
    found, _ = search(pd.concat([df, short, df[:5].assign(label=None)], ignore_index=True))
    assert all(holds(found[:120], df.passage)) and found[120:140] == list(short.text[:20]) and found[-5:] == found[:5]


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_no_passage_tells_choose_the_ends(search, seed):
    """Among so many words, some go with any labels by chance."""
    df = make_buried(seed=seed, others=[*FILLER, *(f"word{number}" for number in range(2000))])
    df.loc[:44, "label"] = np.random.default_rng(seed).permutation(df.label[:45])
    assert search(df) == (list(df.text), None)


def test_without_the_pool_no_unlabeled_text_counts(search):
    df = make_buried()
    assert search(df, uses_pool=False)[1] == search(df[:45])[1] != search(df)[1]


def test_short_texts_are_not_searched(search, monkeypatch):
    searches = spy_on(monkeypatch, searching, "_finders")
    assert search(make_table(90, 60))[1] is None and not searches


def test_where_the_ends_are_chosen_the_search_changes_nothing(short_run):
    df = make_table(60, 30)
    df["text"] = (df.text + " ") * 40
    default, ends = (Classifier(short_run(df, keep=keep, check=False)) for keep in (None, "ends"))
    assert list(predict(default, df.text[:1], explain=True))[-1] == "explanation"
    assert default.scorer.finder is None and (default.predict_proba(df.text) == ends.predict_proba(df.text)).all()


def test_texts_with_the_same_passage_are_no_copies(short_run):
    df = make_table(90, 45)
    sentences = [f". {' '.join(TOPICS[topic] * 2)} ." for topic in TOPICS] * 30
    df["text"] = [
        text.replace(told, new) for (text, _, told), new in zip(make_buried(90).values, sentences, strict=True)
    ]
    classifier = Classifier(short_run(pd.concat([df, df[:5]]), "quick", check=True))
    assert len(set(classifier.passages(df.text))) < 10 and classifier.record.check.rows == 45


def test_one_class_is_not_enough(tiny):
    """The labeling page may have met no other."""
    corpus = read_corpus(make_buried()[["text", "label"]]).corpus.narrowed(np.array([0]))
    assert in_passages(corpus, frozen_encoders(corpus, model=tiny()))[1] is None


def test_keep_turns_the_search_off(short_run):
    assert short_run(make_buried()[["text", "label"]], "quick", keep="ends").dls.task.finder is None


def test_a_resumed_run_reads_as_it_began(short_run, monkeypatch, tmp_path):
    def run(out, **options):
        return short_run(make_buried()[["text", "label"]], "quick", out=tmp_path / out, **options)

    with monkeypatch.context() as patch:
        patch.setattr("fastai_lp.methods.journal.Journal.clear", lambda _: None)  # as if it had been stopped
        run("passages"), run("ends", keep="ends")
    with pytest.raises(InputError, match="the run read passages"):
        run("passages", keep="ends", resume=True)
    assert run("passages", resume=True).dls.task.finder and not run("ends", resume=True).dls.task.finder


def test_a_comparison_keeps_the_runs_on_passages_apart_from_those_on_ends(tiny, tmp_path):
    options = {"test_df": NEW[["text", "label"]], "seeds": 1, "model": tiny(), "out": tmp_path}
    for keep in (None, "ends", None):
        compare(make_buried()[["text", "label"]], ["quick"], keep=keep, **options)
    assert len(list(tmp_path.glob("runs/*.json"))) == 2


def test_a_fine_tuned_student_and_its_validation_rows_are_read_by_passages(short_run):
    learn = short_run(make_buried()[["text", "label"]], valid_df=NEW[["text", "label"]], check=False)
    assert max(row.shape[1] for row in learn.dls.valid_ds.tokens(range(30))) < 30
    right = np.mean(Classifier(learn).predict(NEW.text) == NEW.label)
    assert learn.model.provenance["validation"]["accuracy"] == pytest.approx(right, abs=1e-3)


def test_the_saved_model_reads_the_passage_and_says_so(buried):
    classifier, learn = Classifier(buried), load_classifier(buried)
    found = classifier.passages(NEW.text)
    assert all(holds(found, NEW.passage)) and "One passage" in (buried / "report.html").read_text()
    assert (classifier.predict_proba(NEW.text) == classifier.predict_proba(found)).all()
    assert pickle.loads(pickle.dumps(classifier)).passages(NEW.text) == found
    by_fastai = learn.get_preds(dl=learn.dls.test_dl(NEW[["text"]]))[0].argmax(1)
    assert by_fastai.tolist() == classifier.predict_proba(found).argmax(1).tolist()
    assert classifier.was_trained_on(make_buried()[["text"]]).sum() == 45
    assert "apple" not in json.dumps(json.loads((buried / "classifier.json").read_text())["finder"])


def test_explain_gives_the_passage_and_words_from_it(buried):
    found = predict(buried, [*NEW.text[:3], "an apple", ""], explain=True)
    assert all(holds(found.explanation_passage, [*NEW.passage[:3], "an apple", ""]))
    assert set(found.explanation[0].split(", ")) <= set(found.explanation_passage[0].split())
    assert list(predict(buried, NEW[["text"]][:0], explain=True))[-1] == "explanation_passage"


@pytest.mark.slow
def test_every_form_reads_the_same_passage_or_says_that_it_cannot(buried, tmp_path):
    torch = Classifier(buried)
    onnx = Classifier(export_onnx(buried, tmp_path / "onnx"))
    static = distill(onnx, make_buried(200, 0, seed=2)[["text"]], tmp_path / "static")
    assert onnx.predict_proba(NEW.text) == pytest.approx(torch.predict_proba(NEW.text), abs=1e-4)
    assert static.passages(NEW.text) == (found := torch.passages(NEW.text))
    assert (static.predict_proba(NEW.text) == static.predict_proba(found)).all()
    cascade = distill(onnx, make_buried(200, 0, seed=2)[["text"]], tmp_path / "cascade", cascade=True)
    assert cascade.passages(NEW.text) == found and cascade.predict(NEW.text) == cascade.predict(found)
    with pytest.warns(match="finds the telling passage"):
        card = export_transformers(buried, tmp_path / "transformers") / "README.md"
    assert "the pipeline can't" in card.read_text()
