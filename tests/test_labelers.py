"""Labels are votes: across months, columns and colleagues."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import CASES, TOPICS, make_table, make_tagged
from hypothesis import given, settings
from hypothesis import strategies as st

from fastai_lp.all import Classifier, InputError, evaluate, read_table, train
from fastai_lp.cli import main
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.io.marks import AT_RANDOM, CORRECTED, PICKED
from fastai_lp.report.labelers import about_labelers
from fastai_lp.stats.folds import fair_folds

GYM = read_table(CASES / "first_labeler.csv").set_index("text").label.to_dict()


def labels_of(tables, **options):
    corpus = read_corpus(tables, **options).corpus
    assert corpus.items.dropna().iloc[:, 0].is_unique
    return dict(corpus.items.dropna().to_numpy())


@pytest.mark.parametrize(
    ("names", "options", "count"),
    [
        (["month_2.csv", "labels_of_two_months.csv"], {}, 21),
        (["month_2.csv", "labels_of_two_months.csv"], {"text_col": "body"}, 21),
        (["labels_of_two_months.csv"], {}, 21),
        (["with_team.csv", "with_team_labels.csv"], {"classes": "price,staff,hygiene"}, 15),
        (["with_team.csv", "with_team_labels.csv"], {}, 15),
        (["argilla.jsonl"], {}, 15),
        (["votes.csv"], {}, 24),
    ],
)
def test_every_label_is_read_and_no_other(names, options, count):
    found = labels_of([CASES / name for name in names], **options)
    assert len(found) == count and set(found.values()) == {"price", "staff", "hygiene"}
    assert all(GYM.get(text, label) == label for text, label in found.items())


def test_each_table_keeps_its_own_column_names():
    df = make_table(30, 30).drop_duplicates("text")
    later = df[15:].set_axis(["Anfrage", "Thema"], axis=1)
    assert labels_of([df[:15], later]) == labels_of([df[:15], later], label_col="label") == dict(df.to_numpy())


def test_a_labels_file_outlives_a_renaming_of_its_columns():
    rows = {"text": ["a b c", None], "Frage": [None, "how are you today"], "label": ["x", "y"], "suggested_by": PICKED}
    df = pd.DataFrame(rows).assign(columns_read=["text -> topic", "body -> topic"])
    assert labels_of(df) == {"a b c": "x", "how are you today": "y"}


def test_every_label_is_accounted_for(capsys):
    rows = [("a", "x", PICKED), ("a", "y", PICKED), ("b", "x", PICKED), ("b", "x", PICKED), ("", "x", PICKED)]
    rows += [("c", "junk", PICKED), ("d", "y", CORRECTED)]
    tables = [
        pd.DataFrame({"text": ["d", "e"], "label": "x"}),
        pd.DataFrame(rows, columns=["text", "label", "suggested_by"]),
    ]
    assert labels_of(tables, map="junk=") == {"a": "y", "b": "x", "": "x", "d": "y", "e": "x"}
    first, second = capsys.readouterr().out.splitlines()[:2]
    assert first.endswith("2 labels in 'label'. Not used: 1 on texts that a decision has settled.")
    causes = ["replaced by a later label", "counted elsewhere", "with no text", "of a class that was taken away"]
    assert "7 labels" in second and all(f"1 {cause}" in second for cause in causes)


def test_a_class_that_is_always_outvoted_is_named(capsys):
    df = pd.DataFrame({"text": list("abc"), "rater_1": list("xyy"), "rater_2": list("xyy"), "rater_3": list("xzz")})
    assert read_corpus(df).corpus.classes == ["x", "y"]
    assert "'z' wins no text, so it is left out with its 2 votes" in capsys.readouterr().out


def label_studio(votes):
    def annotation(who, label):
        return {"completed_by": {"email": who}, "result": [{"from_name": "topic", "value": {"choices": [label]}}]}

    by_text = votes.groupby("text")
    return [{"data": {"text": t}, "annotations": list(map(annotation, v.annotator, v.label))} for t, v in by_text]


def argilla(votes):
    found = votes.assign(status="submitted").groupby("text", as_index=False).agg(list)
    names = {"label": "topic.responses", "annotator": "topic.responses.users", "status": "topic.responses.status"}
    return found.rename(columns=names)


def prodigy(votes):
    return pd.DataFrame({"text": votes.text, "accept": [[label] for label in votes.label], "answer": "accept"}).assign(
        _annotator_id=votes.annotator
    )


def wide(votes):
    return votes.pivot(index="text", columns="annotator", values="label").add_prefix("rater_").reset_index()


def files(votes, **more):
    return [own[["text", "label"]].assign(**more) for _, own in votes.groupby("annotator")]


LAYOUTS = [wide, argilla, prodigy, files, lambda votes: files(votes, suggested_by=AT_RANDOM)]
LAYOUTS += [lambda votes: pd.DataFrame(label_studio(votes))]
VOTES = st.dictionaries(st.tuples(st.integers(0, 5), st.sampled_from("abc")), st.sampled_from("xyz"), max_size=14)


@settings(max_examples=18)
@given(VOTES, st.sampled_from(LAYOUTS))
def test_every_layout_gives_the_same_corpus(said, layout):
    said |= {(6, "a"): "x", (6, "b"): "y", (7, "a"): "y", (8, "b"): "x"}
    rows = [(f"the text with number {text}", who, label) for (text, who), label in said.items()]
    votes = pd.DataFrame(rows, columns=["text", "annotator", "label"])
    one, other = read_corpus(votes).corpus, read_corpus(layout(votes)).corpus
    assert one.texts.text.tolist() == other.texts.text.tolist() and len(one.votes.rows) == len(other.votes.rows)
    first, second = (
        each.votes.among(each.texts.index).consensus(len(each), len(each.classes)) for each in (one, other)
    )
    assert np.allclose(first, second) and one.targets.tolist() == other.targets.tolist()


def test_a_table_with_other_votes_is_another_table_even_if_the_majorities_stay():
    df = make_table(30, 30)
    df = df.assign(rater_1=df.label, rater_2=df.label, rater_3=df.label).drop(columns="label")
    other = df.assign(rater_3=df.rater_3.mask(df.index == 0, df.rater_3[1]))
    first, again, second = (read_corpus(each).corpus for each in (df, df, other))
    assert first.items.equals(second.items) and first.digest() == again.digest() != second.digest()


def test_columns_that_may_be_tags_or_people_are_asked_about():
    df = pd.DataFrame({"text": list("abc"), "ann": ["x", "y", "x"], "bob": ["x", "y", "y"]})
    assert len(read_corpus(df, label_col="ann,bob").corpus.votes.rows) == 6
    for unclear in (df.assign(ann=["x", "y", "z"], bob=["y", "x", None]), df.assign(ann=[0, 1, 1], bob=[0, 1, 0])):
        with pytest.raises(InputError, match=r"--multi-label.*labeler_ann"):
            read_corpus(unclear, label_col="ann,bob")
        assert read_corpus(unclear.rename(columns={"ann": "labeler_ann", "bob": "labeler_bob"})).corpus.votes
    with pytest.raises(InputError, match=r"no column 'who'.*--labeler-col"):
        read_corpus(df, label_col="ann", labeler_col="who")


def test_a_texts_votes_are_one_row_in_one_fold_and_in_every_score(exports):
    corpus = read_corpus(CASES / "votes.csv").corpus
    assert sorted(np.concatenate([fold.held for fold in fair_folds(corpus, 4, 0)])) == list(range(24))
    df = make_table(30, 30, seed=11).drop_duplicates("text")
    votes = pd.concat([df.assign(rater="a"), df.assign(rater="b"), df.assign(rater="c", label="fruit")])
    alone, voted = evaluate(exports / "model", df), evaluate(exports / "model", votes)
    assert (voted.rows, voted.accuracy) == (alone.rows, alone.accuracy)


def test_alpha_is_krippendorffs_own_example():
    coded = ["123321412***", "1233224125*3", "*3332342251*", "12332441251*"]
    table = {f"rater_{i}": [None if value == "*" else value for value in row] for i, row in enumerate(coded)}
    corpus = read_corpus(pd.DataFrame({"text": [f"unit {i}" for i in range(12)], **table})).corpus
    found = about_labelers(corpus, corpus.kind.indicators(corpus.targets, 5))
    assert (round(found["alpha"], 3), found["shared"], found["disputed"]) == (0.743, 11, 3)


def test_two_peoples_disputes_are_listed_and_a_decision_settles_them(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    both = [str(CASES / "first_labeler.csv"), str(CASES / "second_labeler.csv")]
    flags = ["--method", "quick", "--model", tiny(), "--out", "m", "--labels-out", "all.csv"]
    assert main(["train", *both, *flags]) == 0
    assert "share 24 texts, of which 12 are disputed" in capsys.readouterr().err
    disputes = read_table("m-disputes.csv")
    assert len(disputes) == 12 and disputes.votes.str.contains("first_labeler.csv: .*; second_labeler.csv: ").all()
    assert Classifier("m").record.labeled_rows == 24 and len(read_table("all.csv")) == 48
    assert not any(text in (tmp_path / "m/report.html").read_text() for text in GYM)

    disputes.assign(label=disputes.text.map(GYM)).to_csv("m-disputes.csv", index=False)
    assert main(["train", *both, "m-disputes.csv", *flags]) == 0
    assert "of which 0 are disputed" in capsys.readouterr().err and len(read_table("m-disputes.csv")) == 12
    assert (read_table("all.csv").eval("prediction") == read_table("all.csv").text.map(GYM)).all()


def crowd(df, skills, seed=0):
    rng = np.random.default_rng(seed)
    at_random = (df.label.sample(frac=1, random_state=seed + i).to_numpy() for i in range(len(skills)))
    said = (
        np.where(rng.random(len(df)) < skill, df.label, other) for skill, other in zip(skills, at_random, strict=True)
    )
    return df[["text"]].assign(**{f"rater_{i}": labels for i, labels in enumerate(said)})


@pytest.mark.parametrize("method", ["quick", "supervised"])
def test_one_who_answers_at_random_is_named_and_outweighed(tiny, tmp_path, method):
    df = make_table(150, 150).drop_duplicates("text", ignore_index=True)
    options = {"model": tiny(), "max_steps": 4, "check": method == "quick"}
    train(crowd(df, [0.9, 0.9, 0]), method, out=tmp_path / "m", labels_out=tmp_path / "all.csv", **options)
    found = json.loads((tmp_path / "m/report.json").read_text())["provenance"]["labelers"]
    assert [each["labeler"] for each in found["each"] if each["is_random"]] == ["rater_2"]
    assert "are little better than chance" in (tmp_path / "m/report.html").read_text()
    best = read_table(tmp_path / "all.csv")
    assert (best.prediction == df.label).mean() > max((best[f"rater_{i}"] == df.label).mean() for i in range(2)) - 0.03
    assert found["each"][0]["score"] == pytest.approx((best.rater_2 == best.prediction).mean())


def test_the_text_breaks_a_tie_and_changes_no_other_label(tiny, tmp_path):
    df = make_table(150, 150).drop_duplicates("text", ignore_index=True)
    df.loc[5, "label"] = "fruit" if df.label[5] != "fruit" else "metal"  # odd, but no one disputes it
    slip = df[df.label == "water"][:1].assign(label="fruit")
    train([df, slip], "quick", model=tiny(), check=False, labels_out=tmp_path / "all.csv")
    assert read_table(tmp_path / "all.csv").prediction.tolist() == [*df.label, "water"]


def test_several_labels_a_row_are_voted_on_class_by_class(tiny, tmp_path):
    df = make_tagged(120, 120).drop_duplicates("text", ignore_index=True)
    learn = train(crowd(df, [1, 1, 0]), "quick", model=tiny(), multi_label="|", labels_out=tmp_path / "all.csv")
    best = read_table(tmp_path / "all.csv").prediction
    assert [set(cell.split("|")) for cell in best] == [set(cell.split("|")) for cell in df.label]
    assert Classifier(learn).classes == list(TOPICS) and 0 < Classifier(learn).record.labelers["alpha"] < 0.6
