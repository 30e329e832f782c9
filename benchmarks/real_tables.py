"""People's mistakes, keyword rules and unlucky draws, with `quick`. A run that the results file has is skipped."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import RESULTS, Row, arguments, hidden, read, results_of, run_once
from shapes import CachedScorer
from wrong_labels import accuracy_of

from fastai_lp.all import train
from fastai_lp.corpus.labels import UNLABELED, draw_labeled
from fastai_lp.messages import notes_to

Runs = Iterator[tuple[Row, Callable[[], Row]]]  # each has a key, and what measures it
FILE = RESULTS / "real_tables.csv"
SEEDS, DRAWS = (3310, 3311, 3312), range(3300, 3330)
SCORED_ROWS, CHECKED_ROWS, RULED_ROWS, RULE_LABELS = 1000, 50, 2000, 20
CLEAN = ("trec6", "crowd_news", "banking77", "sms_spam", "tweet_sentiment")
RULES = {  # model-written, for the train files
    "sms_spam": [
        ("spam", r"\b(?:prize|claim|winner|awarded)\b"),
        ("spam", r"\bfree\b"),
        ("spam", r"\d{5}"),
        ("spam", r"\b(?:txt|reply|unsubscribe)\b"),
        ("spam", r"www\.|http"),
        ("ham", r"\b(?:i|i'm|i'll)\b"),
        ("ham", r"\b(?:ok|lol|haha|sorry)\b"),
        ("ham", r"\b(?:home|later|tonight|love)\b"),
    ],
    "trec6": [
        ("HUM", r"^who\b"),
        ("LOC", r"^where\b"),
        ("LOC", r"\b(?:country|city|state|river)\b"),
        ("NUM", r"^how (?:many|much|long|old|far)\b"),
        ("NUM", r"^when\b|\bwhat year\b"),
        ("DESC", r"^why\b|^how (?:do|does|can|did)\b|\bmean\b"),
        ("ABBR", r"\bstands? for\b|abbreviat"),
        ("ENTY", r"\b(?:animal|color|food|film|sport|game|fear)\b"),
    ],
}


def quick(tables: Any, **options: Any) -> Any:
    return train(tables, "quick", check=False, **options)


def our_labels(table: pd.DataFrame, **options: Any) -> pd.Series:
    with tempfile.TemporaryDirectory() as folder:
        quick(table, labels_out=f"{folder}/labels.csv", **options)
        return pd.read_csv(f"{folder}/labels.csv").prediction


def on_crowd(data: Path, labels: int, seed: int) -> Row:
    rows, test = read(data, "crowd_news", "train").sample(labels, random_state=seed), read(data, "crowd_news", "test")
    table, classes = rows[["text"]].assign(label=rows.crowd), sorted(set(rows.label))
    with tempfile.TemporaryDirectory() as folder:
        models = {"true": quick(rows[["text", "label"]]), "names": quick(rows[["text"]], classes=classes)}
        models["crowd"] = quick(table, out=f"{folder}/model")
        checked = pd.read_csv(f"{folder}/model-review.csv")[:CHECKED_ROWS]
        models["checked"] = quick([table, checked.assign(label=rows.label.iloc[checked.row - 1].to_numpy())])
    found = {name: accuracy_of(CachedScorer(learn), test[:SCORED_ROWS]) for name, learn in models.items()}
    found |= {f"{name}_share": models[name].model.provenance["wrong_share"] for name in ("crowd", "checked")}
    return found | {"share": (rows.crowd != rows.label).mean()}


def crowd(data: Path) -> Runs:
    for labels, seed in [*itertools.product([1200], SEEDS), (6000, SEEDS[0])]:  # that is the whole file
        yield {"labels": labels, "seed": seed}, partial(on_crowd, data, labels, seed)


def clean(data: Path) -> Runs:
    def changed(dataset: str, labels: int, seed: int) -> Row:
        rows = read(data, dataset, "train")[["text", "label"]].sample(labels, random_state=seed, ignore_index=True)
        return {"changed": (our_labels(rows) != rows.label).mean()}

    for seed, dataset, labels in itertools.product(SEEDS, CLEAN, (150, 400, 1000)):
        yield {"dataset": dataset, "labels": labels, "seed": seed}, partial(changed, dataset, labels, seed)


def snorkel(said: pd.DataFrame, truth: pd.Series, is_scored: np.ndarray) -> float:
    """The label model, with the better of even and true class shares. Where it abstains, the best one class."""
    from snorkel.labeling.model import LabelModel

    targets, classes = pd.factorize(truth, sort=True)
    votes, scores = np.column_stack([pd.Categorical(said[name], classes).codes for name in said]).astype(int), []
    for shares in (None, np.bincount(targets) / len(targets)):
        model = LabelModel(len(classes), verbose=False)
        model.fit(votes, class_balance=shares, n_epochs=500, seed=0, progress_bar=False)
        answers = np.where((votes >= 0).any(1), model.predict_proba(votes).argmax(1), -1)
        scores += [
            (np.where(answers < 0, other, answers) == targets)[is_scored].mean() for other in range(len(classes))
        ]
    return max(scores)


def with_rules(data: Path, dataset: str, labels: int, seed: int) -> Row:
    test = read(data, dataset, "test")
    rows = pd.concat([read(data, dataset, "train")[: RULED_ROWS - len(test)], test], ignore_index=True)
    is_scored = rows.index >= RULED_ROWS - len(test)
    fired = [rows.text.str.contains(pattern, case=False).map({True: label}) for label, pattern in RULES[dataset]]
    said = pd.concat(fired, axis=1, keys=[f"rule_{number}" for number in range(len(fired))])
    modes = said.mode(axis=1)
    strata = np.where(is_scored, UNLABELED, pd.factorize(rows.label, sort=True)[0])
    shown = draw_labeled(strata, labels, seed) if labels else np.zeros(len(rows), bool)
    table = said.assign(text=rows.text, label=rows.label.where(shown), merged=modes[0].where(modes[1].isna()))
    arms = {"rules": ",".join(said), "merged": "merged"} | ({"no_rule": None} if labels else {})
    found = {arm: (our_labels(table, hint_col=hint) == rows.label)[is_scored].mean() for arm, hint in arms.items()}
    return found | {"snorkel": snorkel(said, rows.label, is_scored)}


def rules(data: Path) -> Runs:
    for (labels, seed), dataset in itertools.product([(0, SEEDS[0]), *itertools.product([RULE_LABELS], SEEDS)], RULES):
        yield {"dataset": dataset, "labels": labels, "seed": seed}, partial(with_rules, data, dataset, labels, seed)


def draws(data: Path) -> Runs:
    def before_and_after(seed: int) -> Row:
        table, truth, test = hidden(data, "trec6", seed), read(data, "trec6", "train"), read(data, "trec6", "test")
        learn = quick(table)
        named = [group["id"] for group in learn.model.provenance["unreached"]]
        table.loc[named, "label"] = truth.label[named]
        before, after = (accuracy_of(CachedScorer(each), test) for each in (learn, quick(table)))
        return {"before": before, "named": len(named), "after": after}

    for seed in DRAWS:
        yield {"seed": seed}, partial(before_and_after, seed)


HEADINGS = {
    "crowd": {
        "true": "true labels",
        "names": "names alone",
        "crowd": "the crowd's",
        "checked": "checked",
        "share": "wrong",
        "crowd_share": "estimated",
        "checked_share": "estimated, checked",
    },
    "rules": {"rules": "a column each", "merged": "merged", "no_rule": "no rule", "snorkel": "Snorkel"},
}


def table_of(experiment: str) -> pd.DataFrame:
    """Figures in %."""
    runs = results_of(FILE).query("experiment == @experiment").dropna(axis=1, how="all").convert_dtypes()
    if experiment == "draws":
        found = runs[["before", "after"]].agg(["min", "mean", "max"])
    elif experiment == "clean":
        found = runs.groupby(["dataset", "labels"]).changed.max().unstack()
    else:
        keys = [name for name in ("dataset", "labels") if name in runs]
        found = runs.groupby(keys)[list(HEADINGS[experiment])].mean().rename(columns=HEADINGS[experiment])
    return (100 * found).astype(float).round(1).fillna("")


def main() -> None:
    experiments = {each.__name__: each for each in (crowd, clean, rules, draws)}
    data, names = arguments(__doc__, experiments)
    with notes_to(None):
        for name in names:
            for key, measure in experiments[name](data):
                run_once(FILE, {"experiment": name} | key, measure)


if __name__ == "__main__":
    main()
