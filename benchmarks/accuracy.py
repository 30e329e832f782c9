"""The papers' experiments, through `compare`. Finished runs are kept in runs/, so a second start resumes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from common import MINILM, RUNS, TEST_ROWS, arguments, read, record

from fastai_lp.callback.partition import LayerParti
from fastai_lp.callback.pi import PiModel
from fastai_lp.callback.temporal import TemporalEnsembling
from fastai_lp.compare.core import compare
from fastai_lp.recipes import Recipe, get_recipe

DISTILBERT = "distilbert/distilbert-base-uncased"
THREE = ["supervised", "pi", "te"]
TE, PI, ULMFIT = map(get_recipe, ("te", "pi", "ulmfit"))


def run(
    data: Path, dataset: str, methods: list[Any], labels: list[Any], test_rows: int = TEST_ROWS, **options: Any
) -> pd.DataFrame:
    """`compare` on a data set's train file, with its unlabeled file if it has one, scored on its test file."""
    test, extra = read(data, dataset, "test"), data / dataset / "unlabeled.csv.gz"
    options = {"model": MINILM, "seeds": 1, "unlabeled_df": extra if extra.exists() else None, **options}
    results = compare(
        read(data, dataset, "train"), methods, labels, test_df=test[:test_rows], out=RUNS / dataset, **options
    )
    names = results.model.map(lambda model: Path(model).name)
    return results.assign(dataset=dataset, model=names, test_rows=len(test[:test_rows])).drop(columns="seconds")


def controls(data: Path) -> pd.DataFrame:
    methods = [TE.replace(TemporalEnsembling(0), name="te, w = 0"), PI.replace(PiModel(0), name="pi, w = 0")]
    return run(data, "trec6", methods, [60], seeds=3)


def trec6(data: Path) -> pd.DataFrame:
    return pd.concat([run(data, "trec6", THREE, [400]), run(data, "trec6", THREE, ["all"], epochs=2)])


def imdb(data: Path) -> pd.DataFrame:
    shortened: dict[str, Any] = {"max_len": 64, "max_steps": 64}
    few = run(data, "imdb", THREE, [100], seeds=3, **shortened)
    return pd.concat([few, run(data, "imdb", THREE, [500], **shortened)])


def distilbert(data: Path) -> pd.DataFrame:
    methods = [*THREE, ULMFIT.replace(lm_steps=40)]
    questions = run(data, "trec6", methods, [60], model=DISTILBERT, max_steps=96)
    reviews = run(data, "imdb", methods, [100], 500, model=DISTILBERT, max_steps=48, max_len=64)
    return pd.concat([questions, reviews])


def partition(data: Path) -> pd.DataFrame:
    [default] = [cb for cb in TE.callbacks if isinstance(cb, LayerParti)]
    rates: dict[str, Any] = {"noise": default.noise, "dropout": default.dropout}
    methods: list[Recipe] = [
        TE.replace(without=[LayerParti], name="no partition"),
        TE.replace(LayerParti(0, **rates), name="0 frozen"),
        TE.replace(LayerParti(3, **rates), name="3 frozen"),
        TE.replace(LayerParti(unfreeze_at=None, **rates), name="no late unfreezing"),
    ]
    return run(data, "trec6", methods, [60])


def lstm(data: Path) -> pd.DataFrame:
    methods = [ULMFIT, ULMFIT.replace(name="ulmfit, no pretraining", pretrained=False)]
    return run(data, "trec6", methods, [400], model=RUNS / "awd-lstm-small")


def wikiqa(data: Path) -> pd.DataFrame:
    pairs: dict[str, Any] = {"pair_col": "text_pair", "valid_df": read(data, "wikiqa", "valid")}
    few = round(0.06 * len(read(data, "wikiqa", "train")))
    results = []
    for model, max_len, max_steps in [(MINILM, 64, 120), (RUNS / "layerparti-retrieval", 22, 300)]:
        options = {**pairs, "model": model, "max_len": max_len, "max_steps": max_steps}
        results += [run(data, "wikiqa", ["supervised", "te"], [few], **options)]
        results += [run(data, "wikiqa", ["supervised"], ["all"], **options)]
    return pd.concat(results)


def main() -> None:
    functions: list[Callable[[Path], pd.DataFrame]] = [controls, trec6, imdb, distilbert, partition, lstm, wikiqa]
    experiments = {function.__name__: function for function in functions}
    data, names = arguments(__doc__, experiments)
    for name in names:
        record("accuracy", name, experiments[name](data))


if __name__ == "__main__":
    main()
