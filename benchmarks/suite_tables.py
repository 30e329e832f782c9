"""The docs' tables on `auto` and its rivals, from results/suite.csv."""

import base64

import numpy as np
import pandas as pd
from IPython.display import Markdown
from scipy import stats
from shapes import table_of
from tables import NAMES, markdown, read

from fastai_lp.compare.runs import Run
from fastai_lp.compare.statistics import paired_difference

RIVALS = {  # a column shows the best of its methods
    "SetFit": ["SetFit, MiniLM", "SetFit, e5"],
    "probe": ["probe, e5", "probe, MiniLM"],
    "TF-IDF": ["TF-IDF"],
    "nearest name": ["nearest name"],
}
BY_F1 = "sms_spam"


def _runs(dataset: str, method: str) -> pd.DataFrame:
    rows = read("suite").query("dataset == @dataset and method == @method").sort_values("seed")
    return rows.assign(score=rows.macro_f1 if dataset == BY_F1 else rows.accuracy)


def _matched(runs: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    return runs[runs.seed.isin(others.seed)]


def _datasets() -> list[str]:
    return [dataset for dataset in NAMES if dataset in set(read("suite").dataset)]


def _percent(runs: pd.DataFrame, seeds: int = 0) -> str:
    """The mean score, with a dagger if it is of fewer than `seeds`."""
    return f"{100 * runs.score.mean():.1f}{'†' * (len(runs) < seeds)}" if len(runs) else ""


def _lead(runs: pd.DataFrame, others: pd.DataFrame) -> str:
    """The difference on the shared seeds, with the interval that `compare` gives; on one, over the test rows alone."""
    runs, others = _matched(runs, others), _matched(others, runs)
    if runs.dataset.iloc[0] == BY_F1:
        return f"{100 * (runs.score.mean() - others.score.mean()):+.1f}".replace("-", "−")

    def unpacked(rows: pd.DataFrame) -> list[Run]:
        bits = [np.frombuffer(base64.b64decode(text), np.uint8) for text in rows.right]
        rights = [np.unpackbits(packed, count=n) for packed, n in zip(bits, rows.test_rows, strict=True)]
        return [Run({"accuracy": right.mean()}, np.ones(len(right)), right) for right in rights]

    paired = paired_difference(unpacked(runs), unpacked(others), "accuracy")
    difference, margin = paired.mean, paired.margin(paired.seeds)
    if len(runs) == 1:
        margin = 1.96 * stats.sem(unpacked(runs)[0].predicted.astype(int) - unpacked(others)[0].predicted)
    return f"{100 * difference:+.1f} ± {100 * margin:.1f}".replace("-", "−")


def _error_ratio(runs: pd.DataFrame, others: pd.DataFrame) -> float:
    return (1 - _matched(runs, others).score.mean()) / (1 - _matched(others, runs).score.mean())


def _hardest(auto: pd.DataFrame, methods: list[pd.DataFrame]) -> pd.DataFrame:
    """The method against which `auto` does worst."""
    return max((runs for runs in methods if len(runs)), key=lambda runs: _error_ratio(auto, runs), default=auto[:0])


def _with_mean(rows: list[dict[str, object]], decimals: int) -> Markdown:
    """A table whose last row has the mean of each column of floats."""
    table = pd.DataFrame(rows)
    numbers = table.select_dtypes(float)
    numbers.loc[len(table)] = numbers.mean()
    table.loc[len(table)] = pd.Series({"data": "mean"})
    return markdown(table.assign(**numbers.map(lambda value: f"{value:.{decimals}f}")).fillna(""))


def rivals() -> Markdown:
    rows: list[dict[str, object]] = []
    for dataset in _datasets():
        auto = _runs(dataset, "auto")
        columns = {name: _hardest(auto, [_runs(dataset, m) for m in methods]) for name, methods in RIVALS.items()}
        best = _hardest(auto, list(columns.values()))
        cells = {name: _percent(runs, len(auto)) for name, runs in columns.items()}
        lead = {"lead over the best": _lead(auto, best), "error ratio": _error_ratio(auto, best)}
        rows.append({"data": dataset, "labels": str(auto.labels.iloc[0]), **cells, "auto": _percent(auto), **lead})
    return _with_mean(rows, 2)


def ours() -> Markdown:
    rows = []
    for dataset in _datasets():
        auto, alone = _runs(dataset, "auto"), _runs(dataset, "auto, labels only")
        cells = {f"`{m}`": _percent(_runs(dataset, m), len(auto)) for m in ("supervised", "quick")}
        added = {
            "the unlabeled rows add": _lead(auto, alone) if len(alone) else "",
            "of them read": f"{auto.unlabeled_used.min():,.0f}",
        }
        rows.append({"data": dataset, **cells, "`auto`": _percent(auto), **added})
    return markdown(pd.DataFrame(rows))


def shapes() -> Markdown:
    return markdown(table_of(read("shapes")))
