"""The file of labels is the user's."""

import copy
import csv
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from helpers import CASES, FIXTURES, make_table, spy_on
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from fastai_lp.all import InputError, read_table, suggest
from fastai_lp.corpus.intake import read_corpus, read_tables, table_names
from fastai_lp.corpus.options import TableOptions
from fastai_lp.io.marks import AT_RANDOM, IN_BULK, PICKED, SECOND_OPINION
from fastai_lp.labeling.book import LabelBook
from fastai_lp.labeling.edits import Edits
from fastai_lp.labeling.sheet import Sheet

CLASSES = ["fruit", "metal", "water"]


def book_of(tables, file, multi_label=None, classes=CLASSES, **options):
    """As the command opens it."""
    tables, options = tables if isinstance(tables, list) else [tables], TableOptions(multi_label=multi_label, **options)
    *names, name = table_names([*tables, file])
    named = classes if isinstance(classes, dict) else dict.fromkeys(classes, "")
    book = LabelBook(read_tables(tables, names, options), file, name, named, options)
    book.start(book.state.classes)
    return book


def give(book, text, name, mark=PICKED):
    return Edits(book).give([book.texts.text.tolist().index(text)], [name], mark)


def named(book):
    return {book.texts.text[row]: set(entry.classes) for row, entry in book.state.entries.items()}


def grid(file):
    with file.open(encoding="utf-8-sig", newline="") as content:
        return list(csv.reader(content))


def write_grid(file, rows):
    with file.open("w", encoding="utf-8", newline="") as content:
        csv.writer(content).writerows(rows)


def as_train_reads(*tables):
    """For each labeled text, the classes that its deciding votes give."""
    corpus = read_corpus(list(tables)).corpus
    found = {text: {cell} for text, cell in corpus.items.dropna().to_numpy()}
    assert len(found) == len(corpus.labels)
    if corpus.votes:
        votes = corpus.votes.among(corpus.texts.index).deciding
        cells = pd.Series(corpus.kind.cells(votes.targets, corpus.classes))
        found |= cells.groupby(corpus.texts.text.to_numpy()[votes.rows]).agg(set).to_dict()
    return found, set(corpus.classes)


TEXTS = [f"a text on the number {number}" for number in range(12)]
TEXT, PLACE, CLASS = st.sampled_from(TEXTS), st.integers(0, 9), st.sampled_from(CLASSES)
NOTES = st.sampled_from(["=A1", "- later", "007", 'say "hi", twice\n', "é", "'quoted"])


class Project(RuleBasedStateMachine):
    """`votes` is what the user believes: for each text, a class from "me", "decision" and each table.

    Bob, and the tables, keep to the first names of the classes, which are now `called` otherwise.
    """

    @initialize(separator=st.sampled_from([None, "|"]))
    def begin(self, separator):
        self.folder, self.separator = Path(tempfile.mkdtemp()), separator
        self.file, self.bobs_file, self.month, self.colleagues = (
            self.folder / "labels.csv",
            self.folder / "bob.csv",
            0,
            [],
        )
        self.votes, self.bob, self.notes = {text: {} for text in TEXTS}, {}, []
        self.classes, self.called = list(CLASSES), dict(zip(CLASSES, CLASSES, strict=True))
        self.new_table(TEXTS[:6], {TEXTS[0]: "fruit"}, ("text", "label"))

    def teardown(self):
        if hasattr(self, "folder"):
            shutil.rmtree(self.folder)

    def all_votes(self, text):
        return self.votes[text] | ({"bob": self.called[self.bob[text]]} if text in self.bob else {})

    def remember(self, step):
        self.steps.append((step, self.before))

    @rule()
    def restart(self):
        """Nothing is closed, as after a kill."""
        self.book = book_of([self.table, *self.colleagues], self.file, self.separator)
        self.edits, self.steps = Edits(self.book), []

    @rule(
        texts=st.lists(TEXT, min_size=3, max_size=6, unique=True),
        labels=st.dictionaries(TEXT, CLASS, max_size=4),
        columns=st.sampled_from([("text", "label"), ("body", "category"), ("Message", "Topic")]),
    )
    def new_table(self, texts, labels, columns):
        self.month += 1
        self.table, labels = self.folder / f"month {self.month}.csv", {t: labels[t] for t in texts if t in labels}
        self.table_columns = columns
        rows = [[text, labels.get(text, ""), "north"] for text in texts]
        write_grid(self.table, [[*columns, "team"], *rows])
        for text, name in labels.items():
            if self.called[name] not in [old for who, old in self.votes[text].items() if who.startswith("month")]:
                self.votes[text][f"month {self.month}"] = self.called[name]
        self.restart()

    @rule(row=st.integers(0, 20), place=PLACE, mark=st.sampled_from([PICKED, IN_BULK]))
    def label(self, row, place, mark):
        row, name = row % len(self.book.texts), self.classes[place % len(self.classes)]
        text, is_blind = self.book.texts.text[row], row in self.book.second_opinions()
        if text not in self.votes:
            return
        self.remember(self.edits.give([row], [name], mark, new_class=False))
        others = self.all_votes(text)
        if is_blind or others.keys() <= {"me"}:
            self.votes[text]["me"] = name
        elif {said for who, said in others.items() if who != "decision"} <= {name}:
            self.votes[text].pop("decision", None)
        else:
            self.votes[text]["decision"] = name

    def move(self, old, new):
        self.classes = list(dict.fromkeys(new if name == old else name for name in self.classes))
        for names in (self.called, *self.votes.values()):
            names.update({key: new for key, name in names.items() if name == old})

    @rule(place=PLACE, start=st.sampled_from(["=a", "007", "NA "]))
    def rename(self, place, start):
        self.month += 1
        old, new = self.classes[place % len(self.classes)], f"{start}{self.month}"
        self.remember(self.edits.name_class(old, new))
        self.move(old, new)

    @precondition(lambda self: len(self.classes) > 2)
    @rule(place=PLACE)
    def merge(self, place):
        old, into = self.classes[place % 3], self.classes[place % 3 - 1]
        self.remember(self.edits.merge_class(old, into))
        self.move(old, into)

    @precondition(lambda self: self.steps)
    @rule()
    def undo(self):
        step, (self.votes, self.classes, self.called) = self.steps.pop()
        self.edits.undo(step)

    @rule(place=PLACE)
    def killed_while_saving(self, place):
        before = self.file.read_bytes()
        with mock.patch("os.fsync", side_effect=OSError("killed")), pytest.raises(OSError):
            self.edits.name_class(self.classes[place % len(self.classes)], "never saved")
        assert self.file.read_bytes() == before
        self.restart()

    @rule(text=TEXT, place=PLACE, note=NOTES)
    def outside_edit(self, text, place, note):
        """A row of one's own, with a note in a new column."""
        header, *rows = grid(self.file)
        name, recorded = self.classes[place % len(self.classes)], [row[header.index("columns_read")] for row in rows]
        text_col, label_col = next(filter(None, recorded), " -> ".join(self.table_columns)).split(" -> ")
        if text_col not in header or label_col not in header:
            return
        cells = {text_col: text, label_col: name}
        rows = [*([*row, ""] for row in rows), [*(cells.get(each, "") for each in header), note]]
        write_grid(self.file, [[*header, f"note {len(self.notes)}"], *rows])
        self.notes.append(note)
        self.votes[text]["me"], self.steps = name, []
        self.book.refresh()
        self.edits.settle_lost(bring_back=False)

    @rule(rows=st.lists(st.integers(0, 20), min_size=1, max_size=3), place=PLACE)
    def older_copy_is_saved(self, rows, place):
        older = self.file.read_bytes()
        for row in rows:
            self.label(row, place, PICKED)
        had_decision = {text for text, votes in self.before[0].items() if "decision" in votes}
        if had_decision <= {text for text, votes in self.votes.items() if "decision" in votes}:
            self.file.write_bytes(older)
            self.restart()
            self.edits.settle_lost(bring_back=True)
        self.steps = []

    @rule(labels=st.dictionaries(TEXT, CLASS, min_size=1, max_size=4))
    def second_labeler(self, labels):
        book = book_of(pd.DataFrame({"review": TEXTS}), self.bobs_file, self.separator)
        for text, name in labels.items():
            give(book, text, name)
        self.bob, self.colleagues = self.bob | labels, [self.bobs_file]
        self.restart()

    @invariant()
    def train_and_the_page_read_what_the_user_expects(self):
        self.before = copy.deepcopy((self.votes, self.classes, self.called))
        votes = {text: self.all_votes(text) for text in TEXTS}
        expected = {t: {v["decision"]} if "decision" in v else set(v.values()) for t, v in votes.items() if v}
        found = as_train_reads(self.table, *self.colleagues, self.file)
        assert found == (expected, set(self.classes)), (found, expected, self.file.read_text())
        texts, state = self.book.texts.text, self.book.state
        assert all(set(entry.classes) <= expected[texts[row]] for row, entry in state.entries.items())
        assert len(state.entries) == len(expected) and not self.book.lost
        assert {texts[row] for row in state.disputes} == {text for text, names in expected.items() if len(names) > 1}
        header, *rows = grid(self.file)
        for number, note in enumerate(self.notes):
            assert note in [row[header.index(f"note {number}")].removeprefix("'" * (note[0] != "'")) for row in rows]


TestProject = Project.TestCase
TestProject.settings = settings(max_examples=4, stateful_step_count=12)


def test_opening_changes_nothing_and_a_label_changes_one_cell(tmp_path):
    file = Path(shutil.copyfile(CASES / "labels_with_notes.csv", tmp_path / "labels.csv"))
    before, book = grid(file), book_of(read_table(CASES / "gym.csv")[["text"]], file, classes=[])
    assert file.read_bytes() == (CASES / "labels_with_notes.csv").read_bytes()
    give(book, before[5][0], "staff")
    before[5][1] = "staff"
    assert [row[:-1] for row in grid(file)] == before and grid(file)[1][-1] == "text -> label"


def test_a_new_label_is_added_without_rewriting_the_file(tmp_path, monkeypatch):
    book, rewrites = book_of(make_table(8, 0), tmp_path / "labels.csv"), spy_on(monkeypatch, Sheet, "_replace")
    for row in range(8):
        Edits(book).give([row], ["fruit"], PICKED)
    assert not rewrites and len(read_table(tmp_path / "labels.csv")) == 8


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl", "labels.xlsx"])
def test_a_label_outlives_its_row_and_a_failed_write_changes_nothing(tmp_path, name):
    df, file = make_table(8, 0), tmp_path / name
    give(book_of(df, file), df.text[0], "metal")
    give(book := book_of(df[1:], file), df.text[1], "water")
    assert read_table(file).set_index("text").label.to_dict() == {df.text[0]: "metal", df.text[1]: "water"}
    file.unlink(), file.mkdir()
    with pytest.raises(InputError, match="is a folder"):
        Edits(book).give([1], ["fruit"], PICKED)
    assert book.state.entries == {} and len(book.lost) == 2


def test_a_file_that_becomes_read_only_gets_no_more_labels(tmp_path):
    book = book_of(make_table(8, 0), file := tmp_path / "labels.csv")
    file.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        Edits(book).give([0], ["fruit"], PICKED)


def test_a_description_from_the_page_outlives_the_same_command(tmp_path):
    df, file = make_table(8, 0), tmp_path / "labels.csv"
    Edits(book_of(df, file, classes={"a": "first", "b": ""})).name_class("a", "a", "from the page")
    assert book_of(df, file, classes={"a": "first"}).state.classes["a"] == "from the page"
    assert book_of(df, file, classes={"a": "edited since"}).state.classes["a"] == "edited since"


def test_a_sitting_of_format_1_goes_on(tmp_path):
    shutil.copytree(FIXTURES / "labeling-1", tmp_path, dirs_exist_ok=True)
    book = book_of(make_table(8, 0), tmp_path / "labels.csv")
    assert book.state.classes == {"fruit": "", "ore": "dug up", "water": ""}
    assert book.state.entries == {0: (("fruit",), PICKED), 1: (("ore",), AT_RANDOM)} and book.state.skipped == {2}


def test_rows_that_are_added_while_the_page_runs_are_counted_and_renamed(tmp_path):
    give(book := book_of(df := make_table(8, 0), file := tmp_path / "labels.csv"), df.text[0], "fruit")
    write_grid(file, [*grid(file), ["a text of my own", "fruit", "", ""]])
    assert book.refresh() and len(book.state.entries) == 2
    Edits(book).name_class("fruit", "food")
    assert read_table(file).label.tolist() == ["food", "food"]


def test_an_older_copy_from_before_a_renaming_is_undone_whole(tmp_path):
    give(book := book_of(df := make_table(8, 0), file := tmp_path / "labels.csv"), df.text[0], "fruit")
    older = file.read_bytes()
    give(book, df.text[1], "metal"), Edits(book).name_class("fruit", "food")
    file.write_bytes(older)
    edits = Edits(book := book_of(df[2:], file))  # the next sitting, whose table lacks both texts
    step = edits.settle_lost(bring_back=True)
    assert named(book) == {df.text[0]: {"food"}, df.text[1]: {"metal"}} and "fruit" not in book.state.classes
    edits.undo(step)
    assert named(book) == {df.text[0]: {"fruit"}} and len(book.lost) == len(book_of(df, file).lost) == 2
    edits.settle_lost(bring_back=False)
    assert not book_of(df, file).lost


def test_a_plain_file_of_labels_is_gone_on_with(tmp_path):
    df, file = make_table(8, 0), tmp_path / "mine.csv"
    write_grid(file, [["text", "label", "notes"], [df.text[0], "metal", "sure"]])
    give(book_of(df, file), df.text[1], "fruit")
    assert [row[:3] for row in grid(file)[1:]] == [[df.text[0], "metal", "sure"], [df.text[1], "fruit", ""]]
    assert as_train_reads(file)[0] == {df.text[0]: {"metal"}, df.text[1]: {"fruit"}}


def test_skips_outlive_their_table(tmp_path):
    df, file = make_table(8, 0), tmp_path / "labels.csv"
    Edits(book_of(df[:4], file)).skip(2)
    Edits(book_of(df[4:], file)).skip(0)
    assert book_of(df, file).state.skipped == {2, 4}


@pytest.mark.parametrize(
    ("table", "labels", "count"),
    [("with_team.csv", "with_team_labels.csv", 15), ("month_2.csv", "labels_of_two_months.csv", 21)],
)
def test_a_restart_on_an_earlier_releases_file_guesses_nothing_anew(tmp_path, table, labels, count):
    before, file = read_table(CASES / labels), Path(shutil.copyfile(CASES / labels, tmp_path / labels))
    book = book_of(CASES / table, file, classes=[])
    assert len(book.state.entries) == count and set(book.state.classes) == {"price", "staff", "hygiene"}
    Edits(book).give([next(book.state.free(range(99)))], ["staff"], PICKED)
    assert read_table(file)[before.columns][:count].equals(before) and len(as_train_reads(file)[0]) == count + 1


def test_the_columns_that_were_named_once_need_not_be_named_again(tmp_path):
    df = make_table(8, 3).rename(columns={"text": "subject", "label": "team"}).assign(text="see the subject", label="x")
    give(book_of(df, file := tmp_path / "labels.csv", text_col="subject", label_col="team"), df.subject[5], "water")
    shutil.copyfile(file, mailed := tmp_path / "mailed.csv")  # with nothing beside it
    expected = {text: {name} for text, name in zip(df.subject[[0, 1, 2, 5]], [*CLASSES, "water"], strict=True)}
    assert as_train_reads(mailed)[0] == as_train_reads(df, mailed)[0] == named(book_of(df, file)) == expected


def test_a_tenth_of_a_colleagues_rows_are_asked_again_and_none_is_copied(tmp_path):
    df = make_table(200, 0).drop_duplicates("text")[:60]
    Edits(ann := book_of(df, tmp_path / "ann.csv")).give(list(range(40)), ["fruit"], PICKED)
    book = book_of([df, ann.file], file := tmp_path / "bob.csv")
    again = book.second_opinions()
    assert len(book.state.entries) == 40 and len(again) == 4
    Edits(book).give(again, ["metal"], PICKED)
    assert set(book.state.disputes) == set(again) and not book_of([df, ann.file], file).second_opinions()
    assert read_table(file).suggested_by.tolist() == [SECOND_OPINION] * 4


def test_suggest_never_replaces_its_table(tmp_path):
    make_table().to_csv(table := tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match="other rows would be lost"):
        suggest(table, out=table, overwrite=True)
