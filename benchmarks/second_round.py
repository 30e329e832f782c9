"""Finding the classes, and noticing a new one. A run that results/second_round.csv has is skipped.

BERTopic needs an environment of its own: give its Python as --bertopic.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import MINILM, RESULTS, RUNS, Row, read, run_once
from shapes import CachedScorer
from sklearn.metrics import adjusted_mutual_info_score

from fastai_lp.all import Classifier, discover, drift, train
from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.messages import notes_to

FILE = RESULTS / "second_round.csv"
GROUPED, GROUPED_ROWS = ("ag_news", "dbpedia14", "banking10", "banking77"), 2000
TABLE_ROWS, NEW_ROWS, NEW_SHARE, LABELS_PER_CLASS = 3000, 2000, 0.1, 5
BERTOPIC = f"""import sys, time, pandas as pd
from bertopic import BERTopic
texts, started = pd.read_csv(sys.argv[1], keep_default_na=False).text.tolist(), time.perf_counter()
groups, _ = BERTopic(embedding_model="{MINILM}").fit_transform(texts)
print(time.perf_counter() - started, *groups)"""


def groups(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    rows = read(given.data, dataset.replace("banking10", "banking77"), "train")
    rows = rows[rows.label.isin(sorted(set(rows.label))[3::8])] if dataset == "banking10" else rows
    rows = rows.sample(min(len(rows), GROUPED_ROWS), random_state=seed)
    started, ours = time.perf_counter(), discover(rows[["text"]], cache=False).group
    found = {"our_seconds": time.perf_counter() - started, "our_groups": ours.nunique()}
    rows.to_csv(file := RUNS / "grouped.csv", index=False)
    done = subprocess.run([given.bertopic, "-c", BERTOPIC, file], check=True, stdout=subprocess.PIPE, text=True)
    seconds, *theirs = done.stdout.splitlines()[-1].split()
    scores = {
        "ours": adjusted_mutual_info_score(rows.label, ours),
        "bertopic": adjusted_mutual_info_score(rows.label, theirs),
    }
    return found | scores | {"bertopic_seconds": float(seconds)}


def new_class(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    """A model that lacks one class meets new rows with that class, and new rows without."""
    rows, rng = read(given.data, dataset, "train").drop_duplicates("text"), np.random.default_rng(seed)
    is_new = rows.label == rng.choice(sorted(set(rows.label)))
    known = rows[~is_new][: TABLE_ROWS + NEW_ROWS].sample(frac=1, random_state=seed)
    table, later = known[:TABLE_ROWS], known[TABLE_ROWS:]
    shown = draw_labeled(pd.factorize(table.label)[0], LABELS_PER_CLASS * table.label.nunique(), seed)
    model = Classifier(CachedScorer(train(table.assign(label=table.label.where(shown)), "quick", check=False)))
    strangers = rows[is_new][: int(NEW_SHARE * NEW_ROWS)]  # Banking77's classes have fewer, so the table shrinks
    moved = pd.concat([strangers, later[: round(len(strangers) * (1 / NEW_SHARE - 1))]], ignore_index=True)
    found = drift(model, moved)
    purity = np.mean(np.array(found.groups[0]["rows"]) <= len(strangers)) if found.groups else 0.0
    return {"alarm": found.moved, "purity": purity, "new_rows": len(moved), "false_alarm": drift(model, later).moved}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("experiment", choices=["groups", "new_class"])
    parser.add_argument("--datasets", nargs="+", choices=GROUPED, default=GROUPED)
    parser.add_argument("--seeds", type=int, nargs="+", default=[70])
    parser.add_argument("--bertopic", default=sys.executable)
    given = parser.parse_args()
    with notes_to(None):
        for dataset, seed in ((dataset, seed) for dataset in given.datasets for seed in given.seeds):
            key = {"experiment": given.experiment, "dataset": dataset, "seed": seed}
            run_once(FILE, key, partial(groups if given.experiment == "groups" else new_class, given, dataset, seed))


if __name__ == "__main__":
    main()
