"""The papers' experiments, through `compare`. Finished runs are kept in runs/, so a second start resumes."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import E5, LABELS, MINILM, RUNS, TEST_ROWS, arguments, read, record

from fastai_lp.callback.averaging import FGE, SWA
from fastai_lp.callback.guesses import PiModel
from fastai_lp.callback.partition import GradualUnfreezing
from fastai_lp.compare.core import compare
from fastai_lp.recipes import get_recipe
from fastai_lp.stats.metrics import f1_scores

DISTILGPT2 = "distilbert/distilgpt2"
SEEDS = [20, 21, 22, 23, 24]  # the defaults were chosen on seeds from 100, and on held-out rows
N_SEEDS = {"trec6": 5, "ag_news": 5, "imdb": 3}
SUPERVISED, TE, PI, ULMFIT = map(get_recipe, ("supervised", "te", "pi", "ulmfit"))
CONTROL = PI.replace(PiModel(0, pseudo_labels=True), name="pi, w = 0")


def run(data: Path, dataset: str, methods: list[Any], labels: Any = None, **options: Any) -> pd.DataFrame:
    """`compare` on a data set's train file, with its unlabeled file if it has one, scored on its test file."""
    extra = data / dataset / "unlabeled.csv.gz"
    options = {
        "model": MINILM,
        "seeds": SEEDS[:1],
        "unlabeled_df": extra if extra.exists() else None,
        "test_df": read(data, dataset, "test")[:TEST_ROWS],
        "out": RUNS / dataset,
        **options,
    }
    results = compare(read(data, dataset, "train"), methods, [labels or LABELS[dataset]], **options)
    names = results.model.map(lambda model: Path(model).name)
    return results.assign(dataset=dataset, model=names, test_rows=len(options["test_df"]))


def paper(data: Path) -> pd.DataFrame:
    """As in the paper, an epoch is a pass over the rows. Its four accumulated batches are run as one, for speed."""
    supervised, pi, te = (get_recipe(name, "paper") for name in ("supervised", "pi", "te"))
    bs = 64
    whole: dict[str, Any] = {"bs": bs, "accumulate": 1, "epoch_steps": len(read(data, "trec6", "train")) // bs}
    methods = [
        te.replace(**whole),
        pi.replace(**whole),
        supervised.replace(name="supervised, 12 steps", epoch_steps=4),
        supervised,
        SUPERVISED.replace(name="supervised, tuned"),
    ]
    return run(data, "trec6", methods, model=DISTILGPT2, seeds=[10])


def on_every_seed(data: Path, dataset: str, methods: list[Any]) -> pd.DataFrame:
    return run(data, dataset, methods, seeds=SEEDS[: N_SEEDS[dataset]])


def float32(data: Path) -> pd.DataFrame:
    """The same draws without bfloat16, to tell its effect from theirs."""
    return run(data, "trec6", [TE.replace(name="te, float32")], seeds=SEEDS[:3], mixed_precision=False)


def others(data: Path, dataset: str) -> pd.DataFrame:
    tails = [TE.replace(SWA(), name="te + SWA"), TE.replace(FGE(), name="te + FGE")]
    return run(data, dataset, ["mean-teacher", "vat", *tails])


def vat(data: Path) -> pd.DataFrame:
    """The other seeds of TREC-6: its gain on the first is too large to take from one draw."""
    return run(data, "trec6", ["vat"], seeds=SEEDS[1:])


def all_labels(data: Path) -> pd.DataFrame:
    return run(data, "trec6", [TE], "all", model=E5, epochs=3)


def imdb_500(data: Path) -> pd.DataFrame:
    return run(data, "imdb", [TE], 500, model=E5, epochs=2)


def wikiqa(data: Path) -> pd.DataFrame:
    """`margin` is half of the 95% interval of the difference in F1, from resampling whole queries."""
    test, few = read(data, "wikiqa", "test"), round(0.06 * len(read(data, "wikiqa", "train")))
    pairs: dict[str, Any] = {
        "pair_col": "text_pair",
        "valid_df": read(data, "wikiqa", "valid")[:TEST_ROWS],
        "test_df": test,
    }
    results = run(data, "wikiqa", [SUPERVISED, TE], few, **pairs)
    stored = [json.loads(file.read_text()) for file in (RUNS / "wikiqa" / "runs").glob("*.json")]
    queries = pd.factorize(test.query_id)[0]
    weights = np.random.default_rng(0).poisson(1, (1000, queries.max() + 1))[:, queries]
    without, with_them = (
        f1_scores(np.c_[each["targets"]], np.c_[each["predicted"]], weights)[0]
        for recipe in (SUPERVISED, TE)
        for each in stored
        if each["recipe"] == recipe.settings()
    )
    return results.assign(margin=1.96 * (with_them - without).std())


def lstm(data: Path) -> pd.DataFrame:
    as_published = ULMFIT.replace(GradualUnfreezing(), epochs=8, labeled_frac=None, least_head_lr=0.0)
    methods = [as_published, as_published.replace(name="ulmfit, no pretraining", pretrained=False)]
    return run(data, "trec6", methods, 400, model=RUNS / "awd-lstm-small", seeds=1)


def main() -> None:
    experiments: dict[str, Callable[[Path], pd.DataFrame]] = {
        "paper": paper,
        **{f"methods-{name}": partial(on_every_seed, dataset=name, methods=[SUPERVISED, TE, PI]) for name in N_SEEDS},
        **{f"control-{name}": partial(on_every_seed, dataset=name, methods=[CONTROL]) for name in N_SEEDS},
        **{f"others-{name}": partial(others, dataset=name) for name in ("trec6", "ag_news")},
        **{function.__name__: function for function in (float32, vat, all_labels, imdb_500, wikiqa, lstm)},
    }
    data, names = arguments(__doc__, experiments)
    for name in names:
        record("accuracy", name, experiments[name](data))


if __name__ == "__main__":
    main()
