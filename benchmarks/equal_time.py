"""LayerParti beside ULMFiT, on distilbert in equal time. Finished runs are skipped."""

import gc
import time
from functools import partial
from pathlib import Path

from common import LABELS, RESULTS, Row, arguments, hidden, read, run_once
from fastai.callback.core import Callback
from fastcore.basics import defaults

from fastai_lp.corpus.intake import read_corpus
from fastai_lp.methods.method import DEFAULT_LM, Job, Method, prepare
from fastai_lp.models.reading import read as read_rows
from fastai_lp.recipes import get_recipe

SEEDS = [510, 511, 512]
TEST_ROWS = 500
BATCH = {"trec6": 32, "ag_news": 16}
LM_STEPS = {"trec6": 9, "ag_news": 7}  # a third of the time
STEPS = {  # of the classifier: set by their time alone: about 62 seconds in all for TREC-6, and 84 for AG News
    "trec6": {"supervised": 127, "pi": 60, "te": 58, "ulmfit": 52, "language model, te": 39},
    "ag_news": {"supervised": 114, "pi": 58, "te": 56, "ulmfit": 41, "language model, te": 38},
}
SHORT_CONTROL = "supervised, short"  # with the steps of `te`, to tell their lack from the term's effect
STEPS["trec6"][SHORT_CONTROL] = STEPS["trec6"]["te"]


class Stopwatch(Callback):
    """Adds up the processor's time in training batches, over every learner."""

    seconds = 0.0

    def before_train(self) -> None:
        Stopwatch.seconds -= time.process_time()

    def after_train(self) -> None:
        Stopwatch.seconds += time.process_time()


def recipe_for(dataset: str, method: str) -> Method:
    variants = {"language model, te": get_recipe("te").replace(lm="all"), SHORT_CONTROL: get_recipe("supervised")}
    recipe = variants.get(method) or get_recipe(method)
    return recipe.replace(epochs=1, epoch_steps=STEPS[dataset][method], lm_steps=LM_STEPS[dataset], bs=BATCH[dataset])


def measure(data: Path, dataset: str, method: str, seed: int) -> Row:
    """The fit that `train` and `compare` make, without the calibration after it, which changes no answer."""
    corpus = read_corpus(hidden(data, dataset, seed)).corpus
    chosen, job = prepare(recipe_for(dataset, method), Job(DEFAULT_LM, seed=seed), corpus)
    gc.collect()  # the last run's learner
    Stopwatch.seconds = 0.0
    fitted = chosen.fit(job, corpus, valid=corpus.subset(slice(0)))
    learn, record = fitted.learn, fitted.record
    test = learn.dls.task.rows(read(data, dataset, "test")[:TEST_ROWS])
    before, after = record.lm_perplexity or (None, None)
    return {
        "accuracy": (read_rows(learn.model, test).logits.argmax(1) == test.targets).mean(),
        "training_seconds": round(Stopwatch.seconds, 1),
        "steps": record.steps,
        "stages": "+".join(record.stages),
        "unlabeled_used": record.unlabeled_used,
        "unlabeled_read_by_lm": record.unlabeled_read_by_lm,
        "lm_perplexity_before": before,
        "lm_perplexity_after": after,
    }


def main() -> None:
    data, datasets = arguments(__doc__, STEPS)
    defaults.callbacks.append(Stopwatch)
    for seed in SEEDS:
        for dataset in datasets:
            for method in STEPS[dataset]:
                key = {"dataset": dataset, "labels": LABELS[dataset], "method": method, "seed": seed}
                run_once(RESULTS / "equal_time.csv", key, partial(measure, data, dataset, method, seed))


if __name__ == "__main__":
    main()
