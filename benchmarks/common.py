"""What the benchmarks share: the data folder, the machine's name and the results files."""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock

from fastai_lp.corpus.labels import draw_labeled
from fastai_lp.models.kernels import cpu_has_bf16

Row = dict[str, Any]
RESULTS = Path(__file__).parent / "results"
RUNS = Path(__file__).parent.parent / "runs"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
TEST_ROWS = 1000
LABELS = {
    "trec6": 60,
    "ag_news": 40,
    "dbpedia14": 70,
    "banking77": 385,
    "imdb": 100,
    "yelp_polarity": 100,
    "tweet_sentiment": 60,
    "nlbse_issues": 30,
    "sms_spam": 40,
    "waimai_zh": 40,
}
LONG = ("imdb", "yelp_polarity", "nlbse_issues")
SUITE_ROWS = {False: 1000, True: 500}  # of a test file, by whether its texts are long


def arguments(description: str | None, names: Iterable[str]) -> tuple[Path, list[str]]:
    """The data folder and the chosen experiments, from the command line."""
    known = list(names)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)} (default: all)")
    given = parser.parse_args()
    if unknown := set(given.names) - set(known):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    return given.data, given.names or known


def read(data: Path, dataset: str, split: str) -> pd.DataFrame:
    return pd.read_csv(data / dataset / f"{split}.csv.gz", keep_default_na=False)


def drawn(data: Path, dataset: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A train file, and a mask of the labels that the suite shows: evenly over the classes, but for sms_spam."""
    df = read(data, dataset, "train")[["text", "label"]]
    return df, draw_labeled(pd.factorize(df.label, sort=True)[0], LABELS[dataset], seed, dataset != "sms_spam")


def hidden(data: Path, dataset: str, seed: int) -> pd.DataFrame:
    """That train file, with the other labels blank."""
    df, shown = drawn(data, dataset, seed)
    return df.assign(label=df.label.where(shown))


def scored_rows(data: Path, dataset: str) -> pd.DataFrame:
    return read(data, dataset, "test")[: SUITE_ROWS[dataset in LONG]]


def teacher_folder(dataset: str, seed: int) -> Path:
    """Where the suite keeps `auto`'s model, for production.py to distil."""
    return RUNS / "production" / f"{dataset}-{seed}" / "model"


def timed(*command: object) -> tuple[float, float]:
    """The seconds and peak gigabytes of a fastai-lp command."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "fastai_lp", *map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def hardware() -> str:
    known = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}  # torch 2.9 tells none
    cpu = known.get("cpu_name") or platform.machine()
    bf16 = "with" if cpu_has_bf16() else "without"
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"{os.cpu_count()} cores of {cpu} {bf16} fast bfloat16{gpu}, torch {torch.__version__.split('+')[0]}"


def run_experiments(
    file: str, description: str | None, experiments: Mapping[str, Callable[[Path], Iterable[Row]]]
) -> None:
    """Run those that the command line names, and record each row as it comes."""
    data, names = arguments(description, experiments)
    for name in names:
        rows = []
        for row in experiments[name](data):
            rows.append(row)
            print(row, flush=True)
            record(file, name, pd.DataFrame(rows))


def record(file: str, experiment: str, rows: pd.DataFrame) -> None:
    """Replace the rows of `experiment` in a results file."""
    RESULTS.mkdir(exist_ok=True)
    path = RESULTS / f"{file}.csv"
    rows = rows.assign(experiment=experiment, hardware=hardware())
    rows = rows[["experiment", *rows.columns.drop("experiment")]]
    with FileLock(path.with_suffix(".lock")):  # several may run side by side
        others = [pd.read_csv(path).query("experiment != @experiment")] if path.exists() else []
        pd.concat([*others, rows]).round(4).convert_dtypes().to_csv(path, index=False)


def results_of(file: Path) -> pd.DataFrame:
    return pd.read_csv(file) if file.exists() else pd.DataFrame()


def run_once(file: Path, key: Row, measure: Callable[[], Row]) -> None:
    """Add a row with `key` and what `measure` finds to a results file, unless it has one."""
    if not any(key.items() <= row.items() for row in results_of(file).to_dict("records")):
        started, found = time.perf_counter(), measure()
        row = key | {"seconds": round(time.perf_counter() - started)} | found
        with FileLock(file.with_suffix(".lock")):  # several may run side by side
            rows = pd.DataFrame([*results_of(file).to_dict("records"), row | {"hardware": hardware()}])
            rows.round(4).to_csv(file, index=False)
        print(row, flush=True)
