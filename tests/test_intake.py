"""Columns, label rules, and what a user is told about a table."""

import pandas as pd
import pytest
from helpers import make_table, make_valid
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import InputError
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import UNLABELED, encode_labels, find_classes
from fastai_lp.data.tasks import make_task, report_on

SPELLINGS = [
    ["spam", "Spam", "spam ", " SPAM", "spam\xa0"],
    ["1", "1.0", 1, 1.0, " 1.00"],
    ["007"],
    ["7", 7],
    ["café au lait", "cafe\u0301  au lait"],
    ["NA"],
    ["None", "none"],
]
BLANKS = [None, float("nan"), "", "  ", pd.NA]


@given(st.lists(st.tuples(st.integers(-1, len(SPELLINGS) - 1), st.integers(0, 4)), max_size=30))
def test_rows_share_a_class_exactly_if_they_spell_the_same_label(picks):
    picks = [(0, 0), (2, 0), *picks]
    options = [[*SPELLINGS, BLANKS][group] for group, _ in picks]
    labels = pd.Series([own[i % len(own)] for own, (_, i) in zip(options, picks, strict=True)], dtype=object)
    classes = find_classes(labels)
    pairs = set(zip((group for group, _ in picks), encode_labels(labels, classes), strict=True))
    assert len(pairs) == len({group for group, _ in pairs}) == len({target for _, target in pairs})
    assert all((group == -1) == (target == UNLABELED) for group, target in pairs)
    assert "007" in classes and all(str(classes[target]) == "1" for group, target in pairs if group == 1)


def test_a_model_that_has_both_spellings_keeps_them_apart():
    assert encode_labels(pd.Series(["spam", "Spam"]), ["Spam", "spam"]).tolist() == [1, 0]


def findings_on(df, model, max_len=None, keep="start", **options):
    corpus, _, findings, _ = read_corpus(df, **options)
    return findings + report_on(make_task(corpus, model, max_len, keep).encode(corpus))


def relabeled(*labels):
    df = make_table(30, 12).drop_duplicates("text", ignore_index=True)
    df.loc[12 : 11 + len(labels), "label"] = labels
    return df


@pytest.mark.parametrize(
    ("df", "options", "finding"),
    [
        (relabeled("Metal", "metal "), {}, "'metal', 'Metal', 'metal ' are one class, 'metal'"),
        (relabeled("fruit|nut", "fruit|nut"), {}, "several labels, and each counts as one class: 'fruit|nut'"),
        (relabeled("wood"), {}, "one example, too few to learn or check them well: 'wood'"),
        (relabeled().replace({"text": {relabeled().text[20]: " "}}), {}, "Empty texts: 1 (row 21)"),
        (relabeled().replace({"text": {relabeled().text[1]: relabeled().text[0].upper()}}), {}, "in rows 1, 2"),
        (relabeled(), {"valid_df": pd.concat([relabeled()[:5], make_valid(3)])}, "5 validation rows are left out"),
        (
            relabeled(),
            {"valid_df": make_valid(3).assign(label=["fruit", "wood", "wood"])},
            "2 validation rows are left",
        ),
        (relabeled().assign(text=lambda df: "the " * 20 + df.text), {"max_len": 16}, "100% identical to another"),
        (relabeled().assign(text=lambda df: df.text + " the" * 20), {"max_len": 16}, "100% of the texts are cut at 16"),
    ],
)
def test_each_trouble_is_reported_and_nothing_else(tiny, capsys, df, options, finding):
    [found] = findings_on(df, tiny(), **options)
    assert finding in found and found in capsys.readouterr().out


def test_unlabeled_values_and_both_ends_cure_their_findings(tiny):
    df = relabeled("-1.0", "?", "n/a")
    corpus, valid, findings, _ = read_corpus(
        df, valid_df=make_valid(3).assign(label=["?", "fruit", "?"]), unlabeled_value=[-1, "?", "N/A"]
    )
    assert (corpus.classes, len(corpus.labels), len(valid), findings) == (["fruit", "metal", "water"], 12, 1, [])
    alike = relabeled().assign(text=lambda df: "the " * 40 + df.text)
    assert "identical" not in findings_on(alike, tiny(), max_len=24, keep="ends")[0]


@pytest.mark.parametrize("names", [(" TEXT", "Label "), ("Message", "Category"), ("Anfrage", "Thema")])
def test_obvious_columns_are_found_and_named(capsys, names):
    df = make_table().set_axis(names, axis=1).assign(id=range(90), date="2024-03-01")
    columns = read_corpus(df[["id", names[1], "date", names[0]]], unlabeled_df=make_valid()).corpus.columns
    assert columns[:2] == names and f"in the column {names[0]!r}" in capsys.readouterr().out


def test_columns_that_are_not_obvious_are_listed():
    df = make_table().set_axis(["title", "team"], axis=1)
    with pytest.raises(InputError, match=r"candidates are 'title', 'summary'.*--text-col"):
        read_corpus(df.assign(summary=df.title, id=range(90)))
    with pytest.raises(InputError, match=r"candidates are 'team', 'region'.*--label-col"):
        read_corpus(df.assign(region=["north", "south"] * 45))


@pytest.mark.parametrize(
    ("df", "message"),
    [
        (make_table().assign(id=range(90))[["id", "label"]], "none of 'id', 'label' is like one. Name the text"),
        (make_table().assign(id=range(90))[["id", "text"]], "none of 'id', 'text' is like one. Name the label"),
        (make_table().assign(text=None), "No labeled row has a text"),
    ],
)
def test_nothing_stands_in_for_a_missing_column(df, message):
    with pytest.raises(InputError, match=message):
        read_corpus(df)
