"""The docs' tables on `auto` and its rivals, from results/suite.csv."""

import base64

import numpy as np
import pandas as pd
from IPython.display import Markdown
from scipy import stats
from tables import NAMES, markdown, read

from fastai_lp.compare.runs import Run
from fastai_lp.compare.statistics import paired_difference

BASELINES = ("supervised", "probe", "SetFit")
LABELS_ONLY = "auto, labels only"


def _runs(experiment: str, dataset: str, method: str) -> pd.DataFrame:
    """A method's runs on the seeds that all methods of its table have."""
    rows = read("suite", experiment).query("dataset == @dataset")
    shared = set.intersection(*(set(runs.seed) for _, runs in rows[rows.method != LABELS_ONLY].groupby("method")))
    return rows[(rows.method == method) & rows.seed.isin(shared)].sort_values("seed")


def _matched(runs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    return runs[runs.seed.isin(others.seed)]


def _datasets(experiment: str) -> list[str]:
    return [dataset for dataset in NAMES if dataset in set(read("suite", experiment).dataset)]


def _percent(runs: pd.DataFrame) -> str:
    return f"{100 * runs.accuracy.mean():.1f}"


def _lead(runs: pd.DataFrame, others: pd.DataFrame) -> str:
    """The difference in points, with the interval that `compare` gives; on one seed, over the test rows alone."""
    if runs.seed.tolist() != others.seed.tolist():
        raise ValueError(f"{runs.method.iloc[0]} and {others.method.iloc[0]} have different seeds.")

    def unpacked(rows: pd.DataFrame) -> list[Run]:
        bits = [np.frombuffer(base64.b64decode(text), np.uint8) for text in rows.right]
        rights = [np.unpackbits(packed, count=n) for packed, n in zip(bits, rows.test_rows, strict=True)]
        return [Run({"accuracy": right.mean()}, np.ones(len(right)), right) for right in rights]

    difference, margin = paired_difference(unpacked(runs), unpacked(others), "accuracy")
    if len(runs) == 1:
        margin = 1.96 * stats.sem(unpacked(runs)[0].predicted.astype(int) - unpacked(others)[0].predicted)
    return f"{100 * difference:+.1f} ± {100 * margin:.1f}".replace("-", "−")


def _error_ratio(runs: pd.DataFrame, others: pd.DataFrame) -> float:
    return (1 - runs.accuracy.mean()) / (1 - others.accuracy.mean())


def _best(*methods: pd.DataFrame) -> pd.DataFrame:
    return max(methods, key=lambda runs: runs.accuracy.mean())


def _with_mean(rows: list[dict[str, object]], decimals: int) -> Markdown:
    """A table whose last row has the mean of each column of floats."""
    table = pd.DataFrame(rows)
    numbers = table.select_dtypes(float)
    shown = pd.concat([numbers, numbers.mean().to_frame(len(table)).T]).map(lambda value: f"{value:.{decimals}f}")
    table.loc[len(table)] = ["**mean**", *[""] * (table.shape[1] - 1)]
    return markdown(table.assign(**shown))


def rivals() -> Markdown:
    rows: list[dict[str, object]] = []
    for dataset in _datasets("suite"):
        auto = _runs("suite", dataset, "auto")
        best = _best(*(_runs("suite", dataset, method) for method in BASELINES))
        rows.append(
            {
                "data": dataset,
                "labels": str(auto.labels.iloc[0]),
                "seeds": str(len(auto)),
                **{method: _percent(_runs("suite", dataset, method)) for method in BASELINES},
                "auto": f"**{_percent(auto)}**",
                "lead over the best": _lead(auto, best),
                "error ratio": _error_ratio(auto, best),
            }
        )
    return _with_mean(rows, 2)


def labels_only() -> Markdown:
    rows: list[dict[str, object]] = []
    for dataset in _datasets("suite"):
        alone = _runs("suite", dataset, LABELS_ONLY)
        auto = _matched(_runs("suite", dataset, "auto"), alone)
        best = _best(*(_matched(_runs("suite", dataset, method), alone) for method in BASELINES), alone)
        rows.append(
            {
                "data": dataset,
                "seeds": str(len(alone)),
                "labels only": _percent(alone),
                "the unlabeled rows add": _lead(auto, alone),
                "unlabeled rows used": f"{auto.unlabeled_used.min():,}",
                "error ratio, with this as a fourth baseline": _error_ratio(auto, best),
            }
        )
    return _with_mean(rows, 2)


def robustness() -> Markdown:
    pools = {"skewed": "skewed 10:1", "random": "labels drawn at random", "strangers": "a third from another set"}
    rows = []
    for experiment, name in pools.items():
        for dataset in _datasets(experiment):
            auto = _runs(experiment, dataset, "auto")
            plain = _matched(_runs("suite" if experiment == "strangers" else experiment, dataset, "supervised"), auto)
            rows.append([name, dataset, len(auto), _percent(plain), f"**{_percent(auto)}**", _lead(auto, plain)])
    return markdown(pd.DataFrame(rows, columns=["table", "data", "seeds", "supervised", "auto", "lead"]))


def calibration() -> Markdown:
    def errors(dataset: str) -> dict[str, float]:
        return {method: _runs("suite", dataset, method).calibration_error.mean() for method in (*BASELINES, "auto")}

    return _with_mean([{"data": dataset, **errors(dataset)} for dataset in _datasets("suite")], 3)


def suggestions() -> Markdown:
    rows = []
    for dataset in _datasets("more"):
        suggested, random = _runs("more", dataset, "suggested"), _runs("more", dataset, "random")
        rows.append([dataset, len(random), _percent(random), f"**{_percent(suggested)}**", _lead(suggested, random)])
    return markdown(pd.DataFrame(rows, columns=["data", "seeds", "60 more at random", "60 more suggested", "lead"]))


def times() -> Markdown:
    """The runs of `auto` that had a CPU to themselves."""
    runs = read("suite", "suite").query("method == 'auto' and threads == 'all'")
    seconds = runs.groupby("dataset").seconds.max()
    minutes = {NAMES[dataset]: f"{seconds[dataset] / 60:.1f}" for dataset in _datasets("suite")}
    return markdown(pd.DataFrame([{"data": "minutes", **minutes}]))
