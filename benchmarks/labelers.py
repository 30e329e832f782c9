"""Several labelers: our labels for the table, against the majority and crowd-kit's Dawid-Skene."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import RESULTS, Row, read, results_of, run_experiments

from fastai_lp.all import Classifier, train
from fastai_lp.messages import notes_to

# The defaults were chosen on the first 500, 1,000 and 2,000 rows.
ROWS = {"news_labelers": slice(None), "trec6": slice(1000, 3000), "banking77": slice(2000, 5000)}
UNSEEN_NEWS = 500  # the first of its rows that chose no default
SKILLS = (0.95, 0.85, 0.75, 0.6, 0.45)  # the share of each simulated labeler's labels that are right
MOST_VOTES = 3
HABITUAL = 0.5  # the share of a labeler's mistakes on a class that go to one other class
RANDOM_SHARE = 0.4  # of the texts get a further vote, from one who answers at random
SEEDS = (311, 312, 313)


def simulated(df: pd.DataFrame, seed: int) -> pd.DataFrame:
    rng, (truth, classes) = np.random.default_rng(seed), pd.factorize(df.label, sort=True)
    habits, votes = rng.integers(1, len(classes), (len(SKILLS), len(classes))), []
    for text, target in zip(df.text, truth, strict=True):
        for labeler in rng.permutation(len(SKILLS))[: rng.integers(1, MOST_VOTES + 1)]:
            shift = habits[labeler, target] if rng.random() < HABITUAL else rng.integers(1, len(classes))
            said = target if rng.random() < SKILLS[labeler] else (target + shift) % len(classes)
            votes.append((text, f"labeler_{labeler + 1}", classes[said]))
    return pd.DataFrame(votes, columns=["text", "labeler", "label"])


def with_random_labeler(votes: pd.DataFrame, seed: int) -> pd.DataFrame:
    texts = votes.text.drop_duplicates().sample(frac=RANDOM_SHARE, random_state=seed)
    said = np.random.default_rng(seed).choice(sorted(set(votes.label)), len(texts))
    return pd.concat([votes, pd.DataFrame({"text": texts, "labeler": "labeler_random", "label": said})])


def ours(tables: Any) -> tuple[pd.Series, dict[str, Any]]:
    """A label for each text, and the record on the labelers."""
    with tempfile.TemporaryDirectory() as folder, notes_to(None):
        learn = train(tables, "quick", check=False, labels_out=f"{folder}/labels.jsonl")
        labels = pd.read_json(f"{folder}/labels.jsonl", lines=True).groupby("text").prediction.first()
    return labels, Classifier(learn).record.labelers or {}


def rivals(votes: pd.DataFrame) -> dict[str, pd.Series]:
    from crowdkit.aggregation import DawidSkene, MajorityVote

    tasks = votes.rename(columns={"text": "task", "labeler": "worker"})
    by_rounds = {f"dawid_skene_{rounds}": DawidSkene(n_iter=rounds).fit_predict(tasks) for rounds in (1, 3, 100)}
    return {"majority": MajorityVote().fit_predict(tasks), **by_rounds}


def measured(data: Path, dataset: str) -> Iterator[Row]:
    df = read(data, dataset, "train")[ROWS[dataset]]
    df = df[~df.text.str.casefold().str.split().str.join(" ").duplicated()]
    truth, are_real = df.set_index("text").label, dataset == "news_labelers"
    for seed in SEEDS[:1] if are_real else SEEDS:
        real = df.drop(columns="label").melt("text", var_name="labeler", value_name="label")
        votes = real if are_real else simulated(df, seed)
        (labels, record), (disturbed, with_random) = ours(votes), ours(with_random_labeler(votes, seed))
        found = rivals(votes) | {"ours": labels, "ours_with_random": disturbed}
        right = pd.DataFrame({name: each[truth.index] == truth for name, each in found.items()})
        row = {"seed": seed, "texts": len(df), "alpha": record["alpha"], **right.mean()}
        row["named"] = " ".join(each["labeler"] for each in with_random["each"] if each["is_random"])
        if are_real:
            row |= right[["majority", "dawid_skene_100", "ours"]][UNSEEN_NEWS:].mean().add_suffix("_unseen").to_dict()
        if seed == SEEDS[0]:
            columns = votes.pivot(index="text", columns="labeler", values="label").reset_index()
            files = [own[["text", "label"]] for _, own in votes.groupby("labeler")]
            row["differing_by_layout"] = sum((ours(layout)[0] != labels).sum() for layout in (columns, files))
        yield row


def table_of(runs: pd.DataFrame) -> pd.DataFrame:
    """Means in %. Dawid-Skene has its best number of rounds for each set."""
    means = 100 * runs.groupby("experiment", sort=False).mean(numeric_only=True)
    found = {"the majority": means.majority, "Dawid-Skene": means.filter(regex=r"skene_\d+$").max(axis=1)}
    found |= {"ours": means.ours, "ours, with one who answers at random": means.ours_with_random}
    return pd.DataFrame(found).rename_axis(None).round(1)


if __name__ == "__main__":
    run_experiments("labelers", __doc__, {name: partial(measured, dataset=name) for name in ROWS})
    print(table_of(results_of(RESULTS / "labelers.csv")).to_string())
