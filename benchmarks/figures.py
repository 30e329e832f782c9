"""Whether the figures are true: how often intervals hold, and what a static model declines."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from common import Row, read, run_experiments
from using import saved

from fastai_lp.all import Classifier, Evaluation, distill, predict
from fastai_lp.corpus.intake import scored_rows
from fastai_lp.runtime.scoring import with_scores

SEED = 70
SETS = ("trec6", "ag_news", "banking77")
DRAWS, SIZES = 300, (100, 300)
DECLINING_ROWS = 1000  # of each test file


def intervals(data: Path, dataset: str) -> Iterator[Row]:
    """Test sets are drawn with replacement, as a small file would otherwise flatter the intervals."""
    model = Classifier.load(saved(data, dataset, "auto", SEED))
    test = scored_rows(read(data, dataset, "test"), model).rows
    logits, rng = model.logits(test.texts), np.random.default_rng(SEED)
    whole = with_scores(Evaluation("test"), test, logits, None)
    for size in SIZES:
        draws = []
        for places in rng.integers(len(test), size=(DRAWS, size)):
            rows = test.subset(places)
            rows.texts["text"] = list(map(str, range(size)))  # a row that is drawn twice stands for two
            draws.append(with_scores(Evaluation("test"), rows, logits[places], None))
        row: Row = {"dataset": dataset, "classes": len(model.classes), "rows": size}
        for figure, interval in (("accuracy", "interval"), ("macro_f1", "macro_f1_interval")):
            low, high = np.array([getattr(draw, interval) for draw in draws]).T
            holds = (low <= getattr(whole, figure)) & (getattr(whole, figure) <= high)
            row |= {f"{figure}_held": holds.mean(), f"{figure}_width": (high - low).mean()}
        yield row


def declining(data: Path, dataset: str) -> Iterator[Row]:
    teacher = Classifier.load(folder := saved(data, dataset, "auto", SEED))
    static = distill(teacher, read(data, dataset, "train"), folder.with_name(f"{folder.name}-static"), seed=SEED)
    for other in SETS:
        test = read(data, other, "test")[:DECLINING_ROWS]
        by_teacher, by_static = (predict(it, test, reject_unknown=True).prediction.isna() for it in (teacher, static))
        row = {"dataset": dataset, "texts": other, "teacher": by_teacher.mean(), "static": by_static.mean()}
        yield row | {"of_teachers": by_static[by_teacher].mean()}


if __name__ == "__main__":
    experiments = {
        f"{kind.__name__} {name}": partial(kind, dataset=name) for kind in (intervals, declining) for name in SETS
    }
    run_experiments("figures", __doc__, experiments)
