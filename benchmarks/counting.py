"""Are `count`'s shares true, and does `drift` see a new class? A run that results/counting.csv has is skipped.

Each model scores its pool once, and the counted samples look those scores up. The rivals need QuaPy.
"""

import argparse
import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import RESULTS, Row, read, run_once
from quapy.method.aggregative import EMQ, KDEyML
from scipy.special import softmax
from shapes import CachedScorer
from sklearn.dummy import DummyClassifier

from fastai_lp.all import Classifier, count, drift, train
from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.messages import notes_to
from fastai_lp.runtime.decision import Reading
from fastai_lp.runtime.reference import TrackRecord
from fastai_lp.stats.metrics import interval

FILE = RESULTS / "counting.csv"
SETS = ("trec6", "ag_news", "dbpedia14", "banking77", "sms_spam", "tweet_sentiment")
LABELS, BANKING_LABELS = (60, 250, 1000), (231, 385, 1000)
TABLE_ROWS, TUNED_ON, POOL_ROWS = 1500, 2500, 1000  # the settings were chosen on the train file's rows up to TUNED_ON
SAMPLES, SAMPLE_ROWS, RANDOM_LABELS = 28, 1000, 200
BANDWIDTHS = (0.1, 0.15)  # QuaPy's default, and the best on the rows that our settings were chosen on
MANY_CLASSES = 30
DRIFT_TABLE, DRIFT_LABELS, DRIFT_ROWS, DRIFT_DRAWS = 600, 100, 300, 4
LACKED = ("NUM", "ENTY", "DESC", "HUM", "LOC")  # ABBR has under 100 rows


class Remembering(CachedScorer):
    """Reads the texts of a pool once."""

    def __init__(self, learn: Any, texts: pd.Series) -> None:
        super().__init__(learn)
        self.texts = pd.Index(texts.unique())
        self.reading = super().read(self.texts.tolist())

    def read(self, texts: list[str], pairs: list[str] | None = None) -> Reading:
        places = self.texts.get_indexer(pd.Index(texts))
        return Reading(*(part[places] for part in self.reading))


def by_densities(kde: KDEyML, n_classes: int, probs: np.ndarray) -> np.ndarray:
    """With dozens of classes QuaPy's optimiser takes minutes, so its EM maximises the same likelihood."""
    if n_classes < MANY_CLASSES:
        return np.bincount(kde.classes_, kde.aggregate(probs), n_classes)
    densities = np.array([kde.pdf(each, probs, kde.kernel, log_densities=True) for each in kde.mix_densities])
    even = np.full(len(densities), 1 / len(densities))
    return np.bincount(kde.classes_, EMQ.EM(even, softmax(densities.T, axis=1), 1e-6)[0], n_classes)


def rivals(model: Classifier) -> dict[str, Any]:
    """QuaPy's methods, as functions of the model's probabilities. They get the held-out rows that `count` has."""
    track, found = TrackRecord.of(model), dict[str, Any]()
    assert track.prior is not None
    held, targets = track.held.scores * track.prior, track.held.truth.argmax(1)
    priors = {"EMQ": track.held.truth.mean(0), "EMQ, our prior": track.prior / track.prior.sum()}
    for name, prior in priors.items():
        found[name] = lambda probs, prior=prior: EMQ.EM(prior.astype(float), probs)[0]
    for bandwidth in BANDWIDTHS:
        kde = KDEyML(DummyClassifier().fit(held, targets), fit_classifier=False, val_split=None, bandwidth=bandwidth)
        kde.aggregation_fit(held / held.sum(1, keepdims=True), targets)
        found[f"KDEy, {bandwidth}"] = partial(by_densities, kde, len(held.T))
    return found


def one_sample(model: Classifier, others: dict[str, Any], rows: pd.DataFrame) -> Row:
    truth = rows.label.value_counts(normalize=True).reindex(model.classes, fill_value=0).to_numpy()
    probs = model.predict_proba(rows.text).astype(float)
    shares = {name: rival(probs) for name, rival in others.items()}
    shares["counted"] = np.bincount(probs.argmax(1), minlength=len(truth)) / len(rows)
    ours = count(model, rows[["text"]])
    assisted = count(model, rows.assign(label=rows.label[:RANDOM_LABELS]))
    alone = rows.label[:RANDOM_LABELS].value_counts(normalize=True).reindex(model.classes, fill_value=0).to_numpy()
    low, high = np.array(
        interval(alone, RANDOM_LABELS / (1 - RANDOM_LABELS / len(rows)))
    )  # Wilson's, of a finite table
    found = {name: np.abs(share - truth).mean() for name, share in shares.items()}
    tables = {"count": ours, "assisted": assisted, "alone": pd.DataFrame({"share": alone, "low": low, "high": high})}
    for name, table in tables.items():
        found[name], found[f"{name}_width"] = (table.share - truth).abs().mean(), (table.high - table.low).mean()
        found[f"{name}_holds"] = ((table.low <= truth.round(4)) & (truth.round(4) <= table.high)).mean()
    return found


def shifted(data: Path, dataset: str, size: int, seed: int) -> Row:
    """Samples whose shares are uniform on the simplex. The fewest labels, and Banking77's, are even by class."""
    df, rng = read(data, dataset, "train")[["text", "label"]], np.random.default_rng([seed, size])
    table, pool = df[:TABLE_ROWS], pd.concat([read(data, dataset, "test"), df[TUNED_ON:]])[:POOL_ROWS]
    labels = (BANKING_LABELS if dataset == "banking77" else LABELS)[size]
    shown = draw_labeled(pd.factorize(table.label)[0], labels, seed, per_class=not size or dataset == "banking77")
    learn = train(table.assign(label=table.label.where(shown)), "quick", seed=seed, check=True)
    model = Classifier(Remembering(learn, pool.text))
    pool, others, found = pool[pool.label.isin(model.classes)], rivals(model), []
    for _ in range(SAMPLES):
        sizes = pool.label.value_counts()
        weights = pool.label.map(rng.dirichlet(np.ones(len(sizes))) / sizes)
        rows = pool.iloc[rng.choice(len(pool), SAMPLE_ROWS, p=weights / weights.sum())].reset_index(drop=True)
        found.append(one_sample(model, others, rows))
    return {"labels": labels, "samples": SAMPLES} | pd.DataFrame(found).mean().to_dict()


def new_class(data: Path, lacked: str, seed: int) -> Row:
    """Several draws of new rows for one model: with a third of the class that it lacks, and with none."""
    df = read(data, "trec6", "train")[["text", "label"]].drop_duplicates("text")
    table = df[:TUNED_ON].query("label != @lacked").sample(DRIFT_TABLE, random_state=seed, ignore_index=True)
    learn = train(table.assign(label=table.label[:DRIFT_LABELS]), "quick", seed=seed, check=False)
    model, rng = Classifier(Remembering(learn, (later := df[TUNED_ON:][:2000]).text)), np.random.default_rng(seed)

    def alarms(strangers: int) -> bool:
        parts = (later.label == lacked, strangers), (later.label != lacked, DRIFT_ROWS - strangers)
        return drift(model, pd.concat([later[mask].sample(rows, random_state=rng) for mask, rows in parts])).moved

    found = {"alarms": DRIFT_ROWS // 3, "false_alarms": 0}
    return {"samples": DRIFT_DRAWS} | {name: sum(alarms(n) for _ in range(DRIFT_DRAWS)) for name, n in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("experiment", choices=["shifted", "new_class"])
    parser.add_argument("--datasets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[610])
    given = parser.parse_args()
    with notes_to(None):
        for seed in given.seeds:
            key = {"experiment": given.experiment, "seed": seed}
            if given.experiment == "new_class":
                lacked = LACKED[seed % len(LACKED)]
                run_once(
                    FILE, key | {"dataset": "trec6", "lacked": lacked}, partial(new_class, given.data, lacked, seed)
                )
                continue
            for dataset, size in itertools.product(given.datasets, range(len(LABELS))):
                run_once(
                    FILE, key | {"dataset": dataset, "size": size}, partial(shifted, given.data, dataset, size, seed)
                )


if __name__ == "__main__":
    main()
