"""A known answer for the callbacks: 100 labels of handwritten digits, on a stock Learner. Finished runs are skipped."""

import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from common import RESULTS, Row, arguments, record, run_once
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from fastai.losses import CrossEntropyLossFlat
from fastai.torch_core import set_seed
from fasttransform import ItemTransform
from torch import Tensor, nn

from fastai_lp.all import VAT, ConsistencyRamp, MeanTeacher, PiModel, TemporalEnsembling, add_unlabeled
from fastai_lp.corpus.labels import draw_labeled

SEEDS = [620, 621, 622, 623, 624]
METHODS: dict[str, Callable[[], list[Callback]]] = {
    "no term": list,
    "PiModel": lambda: [PiModel()],
    "TemporalEnsembling": lambda: [TemporalEnsembling()],
    "MeanTeacher": lambda: [MeanTeacher()],
    "VAT": lambda: [VAT()],
}
LABELS, LABELED_BATCH, UNLABELED_BATCH = 100, 16, 48
EPOCHS, EPOCH_STEPS, RATE = 6, 500, 3e-3
SHIFT, NOISE = 2, 0.15  # pixels, and their standard deviation
TIMED_STEPS, TIMED_ROUNDS = 100, 7


class Jitter(ItemTransform):
    """Shift each image by up to two pixels, and add Gaussian noise."""

    def encodes(self, batch: Any) -> Any:
        images, size = batch[0], batch[0].shape[-1]
        windows = F.pad(images, [SHIFT] * 4).unfold(2, size, 1).unfold(3, size, 1)
        down, right = torch.randint(2 * SHIFT + 1, (2, len(images)))
        return windows[torch.arange(len(images)), :, down, right] + NOISE * torch.randn_like(images), *batch[1:]


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for n_in, n_out in itertools.pairwise([1, 16, 32, 64]):
        layers += [nn.Conv2d(n_in, n_out, 3, stride=2, padding=1), nn.BatchNorm2d(n_out), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.5), nn.Linear(64 * 4 * 4, 10))


def read_digits(data: Path, split: str) -> list[tuple[Tensor, int]]:
    arrays = np.load(data / "digits" / "digits.npz")
    images = torch.tensor(arrays[f"{split}_images"] / 255, dtype=torch.float32)[:, None]
    return list(zip(images, arrays[f"{split}_labels"].tolist(), strict=True))


def stock_learner(rows: list[tuple[Tensor, int]], seed: int) -> tuple[Learner, list[tuple[Tensor]]]:
    """A learner of ten labeled rows for each digit, and the other rows without their labels."""
    set_seed(seed)
    is_labeled = draw_labeled(np.array([label for _, label in rows]), LABELS, seed)
    labeled = list(itertools.compress(rows, is_labeled))  # none is held out: one stands in as the validation set
    dls = DataLoaders.from_dsets(labeled, labeled[:1], bs=LABELED_BATCH, num_workers=0)
    dls.add_tfms([Jitter()], "after_batch", "train")
    unlabeled = [(image,) for image, _ in itertools.compress(rows, ~is_labeled)]
    return Learner(dls, network(), loss_func=CrossEntropyLossFlat()), unlabeled


def fit(learn: Learner, epochs: int, cbs: list[Callback]) -> None:
    with learn.no_bar(), learn.no_logging():
        learn.fit_one_cycle(epochs, RATE, cbs=cbs)


def score(train: list[tuple[Tensor, int]], test: list[tuple[Tensor, int]], cbs: list[Callback], seed: int) -> Row:
    learn, unlabeled = stock_learner(train, seed)
    add_unlabeled(learn, unlabeled, labeled_frac=0.25, epoch_steps=EPOCH_STEPS)
    fit(learn, EPOCHS, cbs)
    with learn.no_bar():
        probs, labels = learn.get_preds(dl=learn.dls.test_dl(test, bs=500))
    return {"accuracy": float((probs.argmax(1) == labels).float().mean())}


def accuracy(data: Path) -> None:
    train, test = read_digits(data, "train"), read_digits(data, "test")
    for seed, (method, cbs) in itertools.product(SEEDS, METHODS.items()):
        run_once(RESULTS / "digits.csv", {"method": method, "seed": seed}, partial(score, train, test, cbs(), seed))


class PlainTerm:
    """The Π-model's term or temporal ensembling's, as one would write it for this learner alone."""

    def __init__(self, method: str, learn: Learner, unlabeled: list[tuple[Tensor]]) -> None:
        self.method, self.model = method, learn.model
        self.sums, self.counts = torch.zeros(len(unlabeled), 10), torch.zeros(len(unlabeled), 1)
        numbered = [(image, row) for row, (image,) in enumerate(unlabeled)]
        # Two loaders that go through the rows in one order give two views of each.
        self.views = [endless(learn.dls.train.new(numbered, bs=UNLABELED_BATCH, shuffle=False)) for _ in range(2)]

    def __call__(self) -> Tensor:
        images, rows = next(self.views[0])
        probs = self.model(images).softmax(1)
        if self.method == "PiModel":
            return F.mse_loss(probs, self.model(next(self.views[1])[0]).softmax(1))
        target = self.sums[rows] / (1 - 0.6 ** self.counts[rows].clamp(min=1))
        term = ((probs - target).square() * (self.counts[rows] > 0)).mean()
        self.sums[rows] = 0.6 * self.sums[rows] + 0.4 * probs.detach()
        self.counts[rows] += 1
        return term


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def plain_loop(method: str, learn: Learner, unlabeled: list[tuple[Tensor]]) -> Callable[[], None]:
    """No Learner runs: a `for` loop has its loaders, its model, its loss and its optimiser."""
    term, labeled = PlainTerm(method, learn, unlabeled), endless(learn.dls.train)
    learn.create_opt()

    def run() -> None:
        for images, labels in itertools.islice(labeled, TIMED_STEPS):
            (learn.loss_func(learn.model(images), labels) + 10 * term()).backward()
            learn.opt.step()
            learn.opt.zero_grad()

    return run


def plain_fit(method: str, learn: Learner, unlabeled: list[tuple[Tensor]]) -> Callable[[], None]:
    """fastai's loop, with that term as its one added callback."""
    term, rows = PlainTerm(method, learn, unlabeled), learn.dls.train_ds
    learn.dls.train = learn.dls.train.new(rows * (TIMED_STEPS * LABELED_BATCH // len(rows)))

    def add_term(cb: Callback) -> None:
        cb.learn.loss_grad = cb.loss_grad + 10 * term()

    return partial(fit, learn, 1, [Callback(after_loss=add_term)])


def our_fit(method: str, learn: Learner, unlabeled: list[tuple[Tensor]]) -> Callable[[], None]:
    add_unlabeled(learn, unlabeled, labeled_frac=0.25, epoch_steps=TIMED_STEPS)
    return partial(fit, learn, 1, [*METHODS[method](), ConsistencyRamp(0, 0, 0)])


def speed(data: Path) -> None:
    """The versions take turns, and each one's time is the median of the processor's over its turns."""
    train, found = read_digits(data, "train"), []
    versions = {"plain loop": plain_loop, "plain fit": plain_fit, "our callbacks": our_fit}
    for method in ("PiModel", "TemporalEnsembling"):
        runs = {name: prepare(method, *stock_learner(train, SEEDS[0])) for name, prepare in versions.items()}
        for _, (version, run) in itertools.product(range(TIMED_ROUNDS), runs.items()):
            started = time.process_time()
            run()
            milliseconds = 1000 * (time.process_time() - started) / TIMED_STEPS
            found.append({"method": method, "version": version, "step_ms": milliseconds})
    medians = pd.DataFrame(found).groupby(["method", "version"], sort=False).median().reset_index()
    print(medians)
    record("digits_speed", "speed", medians)


def main() -> None:
    experiments = {"accuracy": accuracy, "speed": speed}
    data, names = arguments(__doc__, experiments)
    for name in names:
        experiments[name](data)


if __name__ == "__main__":
    main()
