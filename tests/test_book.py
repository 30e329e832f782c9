"""The file of labels is the user's."""

import csv
import shutil
import tempfile
from pathlib import Path

import pytest
from helpers import CASES, FIXTURES, make_table, spy_on
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import InputError, read_table, suggest
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.renaming import page_record
from fastai_lp.corpus.table import Columns
from fastai_lp.corpus.targets import kind_for
from fastai_lp.io.columns import AT_RANDOM, IN_BULK, PICKED
from fastai_lp.labeling.book import Change, LabelBook
from fastai_lp.labeling.sheet import Sheet

CLASSES = ["fruit", "metal", "water"]


def book_of(df, file, multi_label=None, classes=CLASSES):
    named = classes if isinstance(classes, dict) else dict.fromkeys(classes, "")
    book = LabelBook(df, Columns(), kind_for(multi_label or page_record(file).get("multi_label")), named, None, file)
    book.apply(Change({}, book.state.classes))
    return book


def named(book):
    return {book.texts.text[row]: set(entry.classes) for row, entry in book.state.entries.items()}


def grid(file):
    with file.open(encoding="utf-8-sig", newline="") as content:
        return list(csv.reader(content))


ROWS, PLACES = st.integers(0, 7), st.integers(0, 9)
NOTES = st.sampled_from(["=A1", "- later", "007", 'say "hi", twice\n', "é", "'quoted"])
STEPS = st.one_of(
    st.tuples(st.just("label"), st.lists(ROWS, min_size=1, max_size=4), PLACES),
    st.tuples(st.just("name"), PLACES, st.sampled_from(["=a", "007", "NA", "fruit"])),
    st.tuples(st.just("merge"), PLACES, st.none() | PLACES),
    st.tuples(st.sampled_from(["note", "row"]), PLACES, NOTES),
    st.tuples(st.just("restart"), st.booleans(), st.sampled_from([[], CLASSES, ["stone", "fruit"]])),
    st.just(("undo", None, None)),
)


def edit_outside(file, kind, place, note):
    """Add a column with one note, or a row of the user's own. Returns the row's text and the column's name."""
    header, *rows = grid(file)
    header, rows = [*header, name := f"mine {len(header)}"], [[*row, ""] for row in rows]
    if kind == "row" or not rows:
        rows.append([f"my own row {len(header)}", *[""] * (len(header) - 1)])
        place = -1
    rows[place % len(rows)][-1] = note
    with file.open("w", encoding="utf-8", newline="") as content:
        csv.writer(content).writerows([header, *rows])
    return rows[place % len(rows)][0], name


@given(st.lists(STEPS, max_size=12), st.sampled_from([None, "|"]))
def test_no_cell_is_lost_and_a_restart_and_train_see_what_the_page_does(steps, multi_label):
    with tempfile.TemporaryDirectory() as folder:
        df, file, written, undoable = make_table(8, 3), Path(folder) / "labels.csv", {}, []
        book = book_of(df, file, multi_label)
        for kind, first, second in steps:
            names, before = list(book.state.classes) * 10, (named(book), book.state.classes)
            if kind in ("note", "row"):
                written[edit_outside(file, kind, first, second)], undoable = second, []
            elif kind == "restart":  # nothing is closed, as after a kill
                book, undoable = book_of(df[::-1] if first else df, file, classes=second), []
                assert named(book) == before[0]
            elif kind == "undo" and undoable:
                change, wanted = undoable.pop()
                book.apply(change)
                assert (named(book), book.state.classes) == wanted
            elif kind == "label":
                undoable.append(
                    (book.apply(book.labeling(first, [names[second]], IN_BULK if first[1:] else PICKED)), before)
                )
            elif kind == "name" and second not in names:
                undoable.append((book.apply(book.naming(names[first], second, "")), before))
            elif kind == "merge" and len(book.state.classes) > 2 and (second is None or names[second] != names[first]):
                undoable.append(
                    (book.apply(book.merging(names[first], None if second is None else names[second])), before)
                )
            header, *rows = grid(file)
            cells = {(row[0], name): cell for row in rows for name, cell in zip(header, row, strict=True)}
            assert written.items() <= cells.items()
        corpus = read_corpus([df, file]).corpus
        assert {text: set(cell.split("|")) - {"none"} for text, cell in corpus.items.dropna().to_numpy()} == named(book)
        assert set(corpus.classes) == set(book.state.classes)


def test_opening_changes_nothing_and_a_label_changes_one_cell(tmp_path):
    file = Path(shutil.copyfile(CASES / "labels_with_notes.csv", tmp_path / "labels.csv"))
    before, book = grid(file), book_of(read_table(CASES / "gym.csv")[["text"]], file, classes=[])
    assert file.read_bytes() == (CASES / "labels_with_notes.csv").read_bytes()
    book.apply(book.labeling([book.texts.text.tolist().index(before[5][0])], ["staff"], PICKED))
    before[5][1] = "staff"
    assert grid(file) == before


def test_a_new_label_is_added_without_rewriting_the_file(tmp_path, monkeypatch):
    book, rewrites = book_of(make_table(8, 0), tmp_path / "labels.csv"), spy_on(monkeypatch, Sheet, "_replace")
    for row in range(8):
        book.apply(book.labeling([row], ["fruit"], PICKED))
    assert not rewrites and len(read_table(tmp_path / "labels.csv")) == 8


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl", "labels.xlsx"])
def test_a_label_outlives_its_row_and_a_failed_write_changes_nothing(tmp_path, name):
    df, file = make_table(8, 0), tmp_path / name
    (book := book_of(df, file)).apply(book.labeling([0], ["metal"], PICKED))
    (book := book_of(df[1:], file)).apply(book.labeling([0], ["water"], PICKED))
    assert read_table(file).set_index("text").label.to_dict() == {df.text[0]: "metal", df.text[1]: "water"}
    book.commit(curve=({"labels": 2},))
    file.unlink(), file.mkdir()
    with pytest.raises(InputError, match="is a folder"):
        book.apply(book.labeling([1], ["fruit"], PICKED))
    assert (book.state.entries, book.state.curve) == ({}, ())


def test_a_file_that_becomes_read_only_gets_no_more_labels(tmp_path):
    book = book_of(make_table(8, 0), file := tmp_path / "labels.csv")
    file.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        book.apply(book.labeling([0], ["fruit"], PICKED))


def test_a_description_from_the_page_outlives_the_same_command(tmp_path):
    df, file = make_table(8, 0), tmp_path / "labels.csv"
    (book := book_of(df, file, classes={"a": "first", "b": ""})).apply(book.naming("a", "a", "from the page"))
    assert book_of(df, file, classes={"a": "first"}).state.classes["a"] == "from the page"
    assert book_of(df, file, classes={"a": "edited since"}).state.classes["a"] == "edited since"


def test_a_sitting_of_format_1_goes_on(tmp_path):
    shutil.copytree(FIXTURES / "labeling-1", tmp_path, dirs_exist_ok=True)
    book = book_of(make_table(8, 0), tmp_path / "labels.csv")
    assert book.state.classes == {"fruit": "", "ore": "dug up", "water": ""}
    assert book.state.entries == {0: (("fruit",), PICKED), 1: (("ore",), AT_RANDOM)} and book.state.skipped == {2}


def test_suggest_never_replaces_its_table(tmp_path):
    make_table().to_csv(table := tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="other rows would be lost"):
        suggest(table, out=table, overwrite=True)
