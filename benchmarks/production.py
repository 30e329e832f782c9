"""The static student, the service and batch jobs. A run that results/production.csv has is skipped.

model2vec needs an environment of its own: give its Python as --model2vec.
"""

import argparse
import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from common import RESULTS, RUNS, Row, drawn, hidden, read, run_once, scored_rows, teacher_folder, timed
from sklearn.metrics import f1_score

from fastai_lp.all import Classifier, distill, export_onnx, train
from fastai_lp.messages import notes_to

FILE, FOLDER, HERE = RESULTS / "production.csv", RUNS / "production", Path(__file__).parent
DATASETS = ("trec6", "banking77", "ag_news", "dbpedia14", "sms_spam", "tweet_sentiment", "imdb")
TEXTS = {"trec6": 20_000, "banking77": 15_000, "imdb": 1500}  # that the teacher labels; 8,000 for the other sets
TIMED = "banking77"  # whose model and texts are timed
CLIENTS, COMMAND = 32, [sys.executable, "-m", "fastai_lp"]


def score(dataset: str, test: pd.DataFrame, answers: Any) -> float:
    return f1_score(test.label, answers, average="macro") if dataset == "sms_spam" else (test.label == answers).mean()


def accuracy(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    model, table = teacher_folder(dataset, seed), hidden(given.data, dataset, seed)
    folder, test = model.parent, scored_rows(given.data, dataset)
    with notes_to(None):
        if not (model / "classifier.json").exists():
            train(table, seed=seed, out=model)
        started = time.perf_counter()
        static = distill(model, table, folder / "static", rows=TEXTS.get(dataset, 8000), seed=seed)
    return {
        "distill_seconds": round(time.perf_counter() - started),
        "teacher": score(dataset, test, Classifier.load(model).predict(test)),
        "static": score(dataset, test, static.predict(test)),
        "agreement": (static.record.distilled or {})["agreement"],
        "megabytes": sum(file.stat().st_size for file in (folder / "static").iterdir()) / 1e6,
    }


def model2vec(given: argparse.Namespace, *arguments: object) -> str:
    command = [given.model2vec, HERE / "model2vec_rival.py", FOLDER / "model2vec", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1]


def rival(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    (df, shown), test = drawn(given.data, dataset, seed), scored_rows(given.data, dataset)
    (folder := FOLDER / f"{dataset}-{seed}").mkdir(parents=True, exist_ok=True)
    df[shown].to_csv(folder / "labels.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    model2vec(given, "train", folder, seed)
    return {"model2vec": score(dataset, test, pd.read_csv(folder / "model2vec.csv").prediction)}


def short_rows(data: Path, count: int) -> pa.Table:
    """Each is a short text of one of three sets, and a number of its own, so that no two rows are alike."""
    texts = pd.concat([read(data, name, "train").text for name in ("banking77", "trec6", "sms_spam")])
    ids = np.arange(count, dtype=np.int32)
    drawn_texts = texts.sample(count, replace=True, random_state=0).reset_index(drop=True)
    return pa.table({"id": ids, "text": drawn_texts + " " + pd.Series(ids).astype(str)})


def onnx_of(folder: Path) -> Path:
    return folder / "onnx" if (folder / "onnx").exists() else export_onnx(folder / "model", folder / "onnx")


def speed(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    folder, rows, found = FOLDER / f"{dataset}-{seed}", short_rows(given.data, 10**6).to_pandas(), dict[str, float]()

    def predicted(model: Path, count: int) -> tuple[float, float]:
        rows[:count].to_csv(file := FOLDER / "rows.csv", index=False)
        return timed("predict", model, file, "--out", FOLDER / "found.csv")

    found["cold_static"], found["cold_onnx"] = (
        min(predicted(model, 1)[0] for _ in range(3)) for model in (folder / "static", onnx_of(folder))
    )
    found["teacher_rate"] = 10_000 / (predicted(folder / "model", 10_001)[0] - predicted(folder / "model", 1)[0])
    found["static_rate"] = 10**6 / predicted(folder / "static", 10**6)[0]
    found["model2vec_rate"] = 10**6 / float(model2vec(given, "time", folder, FOLDER / "rows.csv"))

    tokenizer, texts = Classifier.load(folder / "static").scorer.subwords, rows.text.tolist()
    started = time.perf_counter()
    for first in range(0, len(texts), 4096):
        tokenizer.encode_batch_fast(texts[first : first + 4096], add_special_tokens=False)
    return found | {"tokenizer_rate": 10**6 / (time.perf_counter() - started)}


def memory(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    """Polled, since the peak that the system reports for a child includes this process's size."""
    rows, found = short_rows(given.data, 10**6).to_pandas(), Row()
    for name, count in (("gigabytes_100k", 10**5), ("gigabytes_1m", 10**6)):
        rows[:count].to_csv(file := FOLDER / "rows.csv", index=False)
        job = psutil.Popen(
            [*COMMAND, "predict", FOLDER / f"{dataset}-{seed}/static", file, "--out", FOLDER / "found.csv"]
        )
        while job.poll() is None:
            found[name] = max(found.get(name, 0), job.memory_info().rss / 1e9)
            time.sleep(0.05)
    return found


async def load(port: int, texts: list[str], seconds: float) -> list[float]:
    """The latencies of clients that each send one text after another."""
    latencies, end = list[float](), time.perf_counter() + seconds

    async def client(rng: np.random.Generator) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < end:
            body = json.dumps({"inputs": f"{texts[rng.integers(len(texts))]} {len(latencies)}"}).encode()
            writer.write(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert head.startswith(b"http/1.1 200"), head
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            latencies.append(time.perf_counter() - started)
        writer.close()

    await asyncio.gather(*map(client, np.random.default_rng(0).spawn(CLIENTS)))
    return latencies


@contextmanager
def serving(*command: object) -> Iterator[tuple[int, psutil.Process]]:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stderr or () if line.startswith("Serving at"))
            yield int(line.rpartition(":")[2]), psutil.Process(server.pid)
        finally:
            server.terminate()


def service(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    model, texts, found = onnx_of(FOLDER / f"{dataset}-{seed}"), read(given.data, dataset, "test").text.tolist(), Row()
    servers = {
        "plain": [sys.executable, HERE / "plain_server.py", model],
        "serve": [*COMMAND, "serve", model, "--port", 0],
    }
    for name, command in servers.items():
        with serving(*command) as (port, _):
            asyncio.run(load(port, texts, 2))
            latencies = asyncio.run(load(port, texts, seconds := 15))
        median, slowest = 1000 * np.quantile(latencies, [0.5, 0.99])
        found |= {f"{name}_rate": len(latencies) / seconds, f"{name}_median_ms": median, f"{name}_p99_ms": slowest}
    return found


def endurance(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    model, texts = onnx_of(FOLDER / f"{dataset}-{seed}"), read(given.data, dataset, "test").text.tolist()
    with serving(*COMMAND, "serve", model, "--port", 0) as (port, server):
        minutes = [(len(asyncio.run(load(port, texts, 60))), server.memory_info().rss / 1e6) for _ in range(10)]
    return {"requests": sum(count for count, _ in minutes), "first_mb": minutes[0][1], "last_mb": minutes[-1][1]}


def kill_a_worker(job: subprocess.Popen[bytes], out: Path) -> None:
    while job.poll() is None and len(list(out.glob("part-*"))) < 20:
        time.sleep(0.1)
    ours = psutil.Process().children(recursive=True)
    next(each for each in ours if "_Worker" in " ".join(each.cmdline())).send_signal(signal.SIGKILL)


def keep_ray_here() -> None:
    """On loopback; and with a cluster's file in the home folder, it asks no cloud's metadata service."""
    (home := FOLDER / "home").mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ |= {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def on_ray(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    keep_ray_here()
    from ray.cluster_utils import Cluster

    pq.write_table(short_rows(given.data, 5 * 10**6), file := FOLDER / "rows.parquet", row_group_size=2**17)
    command, found = ["predict", FOLDER / f"{dataset}-{seed}/static", file, "--threads", 1, "--out"], dict[str, Any]()
    outs = {name: FOLDER / f"parts-{name}-{os.getpid()}" for name in ("here", "one", "two", "killed")}
    found["here_seconds"] = timed(*command, f"{outs['here']}/")[0]
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    try:
        cluster.add_node(num_cpus=1)
        os.environ["RAY_ADDRESS"] = cluster.address
        for name, workers in (("one", 1), ("two", 2)):
            found[f"{name}_seconds"] = timed(*command, f"{outs[name]}/", "--engine", "ray", "--workers", workers)[0]
        with subprocess.Popen([*COMMAND, *map(str, command), f"{outs['killed']}/", "--engine", "ray"]) as job:
            kill_a_worker(job, outs["killed"])
    finally:
        cluster.shutdown()
    wanted = pq.read_table(outs.pop("here"))
    return found | {f"{name}_is_same": pq.read_table(out).equals(wanted) for name, out in outs.items()}


EXPERIMENTS = {each.__name__: each for each in (accuracy, rival, speed, memory, service, endurance, on_ray)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, help="accuracy and rival make the others' models")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--model2vec", default=sys.executable)
    given = parser.parse_args()
    for name in given.names:
        runs = [(dataset, seed) for seed in given.seeds for dataset in given.datasets]
        for dataset, seed in runs if name in ("accuracy", "rival") else [(TIMED, given.seeds[0])]:
            key = {"experiment": name, "dataset": dataset, "seed": seed}
            run_once(FILE, key, partial(EXPERIMENTS[name], given, dataset, seed))


if __name__ == "__main__":
    main()
