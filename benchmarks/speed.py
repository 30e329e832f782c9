"""Our training and prediction beside the plain way to write them, in one run on the same rows and threads."""

import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rivals
import torch
import torch.nn.functional as F
from common import MINILM, Row, arguments, drawn, read, record, scored_rows
from fastai.callback.core import Callback
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from transformers import AutoModel

from fastai_lp.callback.guesses import PiModel, TemporalEnsembling
from fastai_lp.callback.partition import LayerParti
from fastai_lp.callback.schedule import ConsistencyRamp
from fastai_lp.corpus.intake import read_corpus
from fastai_lp.corpus.labels import UNLABELED
from fastai_lp.data.loaders import SemiSupervisedDataLoaders
from fastai_lp.export.onnx import export_onnx
from fastai_lp.learner import semi_supervised_learner
from fastai_lp.models.kernels import cpu_has_bf16
from fastai_lp.models.reading import best_precision
from fastai_lp.runtime.classifier import Classifier
from fastai_lp.runtime.inference import predict
from fastai_lp.training import train

NOISE = 0.1  # in F. As in the recipes, U has none


def peak_gb() -> float:
    status = Path("/proc/self/status")  # on Linux, ru_maxrss would start from the parent's size
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def alone(function: Callable[..., Row], *args: Any) -> Row:
    """Run `function` in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few timings."""
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        best = min(best, time.perf_counter() - started)
    return best


class Stopwatch(Callback):
    """Times the steps after the first `warmup`."""

    order, run_valid = 200, False

    def __init__(self, warmup: int) -> None:
        self.warmup, self.stamps = warmup, list[float]()

    def after_batch(self) -> None:
        self.stamps.append(time.perf_counter())

    def step_seconds(self) -> np.ndarray:
        return np.diff(self.stamps[self.warmup - 1 :])


class PlainModel(torch.nn.Module):
    """A stock transformers model, mean pooling and a linear head, with F frozen and noised."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        rates: dict[str, Any] = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        self.body = AutoModel.from_pretrained(MINILM, add_pooling_layer=False, **rates)
        self.head = torch.nn.Linear(384, n_classes)
        for part in (self.body.embeddings, self.body.encoder.layer[0]):
            part.requires_grad_(False)
            for module in part.modules():
                if isinstance(module, torch.nn.Dropout):
                    module.p = NOISE

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        hidden = self.body(input_ids=ids, attention_mask=mask).last_hidden_state
        return self.head((hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


class PlainConsistency(Callback):
    """Either method, written the obvious way. The Π-model's second pass covers the unlabeled rows only."""

    order, run_valid = 2, False

    def __init__(self, method: str, n_rows: int, n_classes: int) -> None:
        self.method, self.sums, self.seen = method, torch.zeros(n_rows, n_classes), torch.zeros(n_rows, 1)

    def before_batch(self) -> None:
        self.learn.yb, self.rows = self.yb[:1], self.yb[1]

    def after_loss(self) -> None:
        blank = self.y == UNLABELED
        probs, rows = self.pred[blank].softmax(1), self.rows[blank]
        if self.method == "pi":
            target = self.model(*(part[blank] for part in self.xb)).softmax(1)
        else:
            target = torch.where(self.seen[rows] > 0, self.sums[rows] / (1 - 0.6 ** self.seen[rows]), probs.detach())
            self.sums[rows] = 0.6 * self.sums[rows] + 0.4 * probs.detach()
            self.seen[rows] += 1
        self.learn.loss_grad = self.loss_grad + 10 * F.mse_loss(probs, target)


def time_training(df: pd.DataFrame, method: str, version: str, bs: int, steps: int, warmup: int) -> Row:
    dls = SemiSupervisedDataLoaders.from_df(df, model=MINILM, bs=bs, epoch_steps=warmup + steps, device="cpu")
    batches, watch = list(dls.train), Stopwatch(warmup)
    if version == "plain":
        plain = DataLoaders(batches, [], device="cpu")
        plain.n_inp = 3
        learn = Learner(plain, PlainModel(dls.c), loss_func=F.cross_entropy)
        cbs = [PlainConsistency(method, len(df), dls.c)]
    else:
        learn = semi_supervised_learner(dls, mixed_precision=version == "default")
        # Like the plain version, it takes every batch as drawn above, with the term on and F frozen throughout.
        consistency = PiModel() if method == "pi" else TemporalEnsembling()
        same_rows = Callback(before_train=lambda cb: cb.dls.sampler.set_pool(len(df), draw=0))
        cbs = [LayerParti(noise=NOISE, dropout=0.0, unfreeze_at=None), consistency, ConsistencyRamp(0, 0, 0), same_rows]
    with learn.no_bar(), learn.no_logging():
        learn.fit(1, 1e-5, cbs=[*cbs, watch])

    return {"version": version, "rows": steps * bs, "seconds": watch.step_seconds().sum()}


def training(data: Path) -> list[Row]:
    """The versions take turns, so that a machine's slow spells fall on all alike."""
    rows, versions = [], ["plain", "float32", "default"] if cpu_has_bf16() else ["plain", "default"]
    for dataset, *sizes in [("trec6", 32, 20, 3), ("imdb", 8, 15, 1)]:
        df = read(data, dataset, "train")[:5000]
        df["label"] = df.label.astype(str).where(df.index < 100)
        for method in ("te", "pi"):
            laps = pd.DataFrame(time_training(df, method, version, *sizes) for version in 2 * versions)
            speeds = laps.groupby("version", sort=False).sum().eval("rows / seconds")
            case = {"dataset": dataset, "method": method}
            rows += [case | {"version": v, "rows_per_s": s, "ratio": s / speeds["plain"]} for v, s in speeds.items()]
    return rows


def prediction(data: Path) -> list[Row]:
    """The student that `quick` picks, beside sentence-transformers on the same layers and tokens."""
    from sentence_transformers import SentenceTransformer

    rows = []
    for dataset, timed_rows in [("trec6", 300), ("ag_news", 150), ("imdb", 32)]:
        (df, shown), test = drawn(data, dataset, 0), scored_rows(data, dataset)
        learn = train(df.assign(label=df.label.where(shown)), "quick", check=False, device="cpu")
        task, config, texts = learn.dls.task, learn.model.backbone.config, test.text[:timed_rows].tolist()
        encoder = SentenceTransformer(
            task.model, device="cpu", config_kwargs={"num_hidden_layers": config.num_hidden_layers}
        )
        encoder.max_seq_length = task.max_len
        with tempfile.TemporaryDirectory() as folder:
            ours = {"default": Classifier(learn), "onnx-int8": Classifier.load(export_onnx(learn, folder, int8=True))}
        versions: dict[str, Callable[[], object]] = {
            "sentence-transformers": partial(encoder.encode, texts, prompt=task.prefix),
            **{name: partial(predict, model, texts) for name, model in ours.items()},
        }
        laps = [{name: seconds(work, repeats=1) for name, work in versions.items()} for _ in range(3)]
        rates = {name: len(texts) / min(lap[name] for lap in laps) for name in versions}
        layer = next(
            x
            for x in rivals.frozen(read_corpus(df).corpus, task.model, test[["text"]], False)
            if x.depth == config.num_hidden_layers
        )
        exact = np.array(task.classes)[learn.model.head(torch.from_numpy(layer.whole)).argmax(1)]
        for name, rate in rates.items():
            row = {"dataset": dataset, "version": name, "rows_per_s": rate}
            row |= {"ratio": rate / rates["sentence-transformers"], "layers": f"{Path(task.model).name}, {layer.depth}"}
            precision = "int8" if name == "onnx-int8" else best_precision(config, "cpu") if name in ours else "float32"
            found = exact if precision == "float32" else np.array(ours[name].predict(test))
            rows.append(row | {"precision": precision, "accuracy": (found == test.label).mean()})
    return rows


def time_pool(file: Path) -> Row:
    before, started = peak_gb(), time.perf_counter()
    dls = SemiSupervisedDataLoaders.from_csv(file, model=MINILM, epoch_steps=45, device="cpu")
    loaded = {"load_seconds": time.perf_counter() - started, "load_gb": peak_gb() - before}
    learn, watch = semi_supervised_learner(dls), Stopwatch(5)
    whole_pool = Callback(before_train=lambda cb: cb.dls.sampler.set_pool(len(cb.dls.train_ds), draw=0))
    with learn.no_bar(), learn.no_logging():
        cbs = [LayerParti(unfreeze_at=None), TemporalEnsembling(), ConsistencyRamp(0, 0, 0), whole_pool, watch]
        learn.fit(1, 1e-5, cbs=cbs)
    step = {"step_ms": 1000 * statistics.median(watch.step_seconds()), "peak_gb": peak_gb()}
    return {"unlabeled_rows": len(dls.sampler.pool.rows), **loaded, **step}


def scale(data: Path) -> list[Row]:
    df, rows = read(data, "trec6", "train")[["text", "label"]], []
    for size in (100_000, 1_000_000):
        texts = df.text.sample(size, replace=True, random_state=0, ignore_index=True)
        pool = pd.DataFrame({"text": texts + " " + texts.index.astype(str)})  # every row distinct
        with tempfile.TemporaryDirectory() as folder:
            pd.concat([df[:60], pool]).to_csv(Path(folder) / "pool.csv", index=False)
            rows.append(alone(time_pool, Path(folder) / "pool.csv"))
    return rows


def startup(data: Path) -> list[Row]:
    command = Path(sys.executable).with_name("fastai-lp")
    return [
        {"command": given, "seconds": seconds(partial(subprocess.run, [command, *given.split()], capture_output=True))}
        for given in ("--help", "train missing.csv --out model")
    ]


def main() -> None:
    experiments = {function.__name__: function for function in (training, prediction, scale, startup)}
    data, names = arguments(__doc__, experiments)
    for name in names:
        results = pd.DataFrame(experiments[name](data))
        print(f"\n{name}\n{results.round(3).to_string(index=False)}")
        record("speed", name, results)


if __name__ == "__main__":
    main()
