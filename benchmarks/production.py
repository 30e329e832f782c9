"""The static student, the service and batch jobs. A run that results/production.csv has is skipped.

model2vec needs an environment of its own: give its Python as --model2vec. --before is a checkout of 0.3.0.
"""

import argparse
import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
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

from fastai_lp.all import Classifier, InputError, distill, export_onnx, predict, train
from fastai_lp.messages import notes_to
from fastai_lp.runtime.decision import Reading

FILE, FOLDER, HERE = RESULTS / "production.csv", RUNS / "production", Path(__file__).parent
DATASETS = ("trec6", "banking77", "ag_news", "dbpedia14", "sms_spam", "tweet_sentiment", "imdb")
TEXTS = {"trec6": 20_000, "banking77": 15_000, "imdb": 1500}  # that the teacher labels; 8,000 for the other sets
CASCADES = {"trec6": 20_000, "banking77": 15_000, "ag_news": 8000, "imdb": 4000}  # likewise
CASCADE_ROWS = {"imdb": 1000}  # test rows; 2,000 of the other sets
PRECISIONS = (0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.65, 0.6)
TIMED = "banking77"  # whose model and texts are timed
CLIENTS, COMMAND = 32, [sys.executable, "-m", "fastai_lp"]


def score(dataset: str, test: pd.DataFrame, answers: Any) -> float:
    return f1_score(test.label, answers, average="macro") if dataset == "sms_spam" else (test.label == answers).mean()


def teacher_of(given: argparse.Namespace, dataset: str, seed: int) -> Path:
    if not ((model := teacher_folder(dataset, seed)) / "classifier.json").exists():
        train(hidden(given.data, dataset, seed), seed=seed, out=model)
    return model


def accuracy(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    table, test = hidden(given.data, dataset, seed), scored_rows(given.data, dataset)
    with notes_to(None):
        folder = (model := teacher_of(given, dataset, seed)).parent
        started = time.perf_counter()
        static = distill(model, table, folder / "static", rows=TEXTS.get(dataset, 8000), seed=seed)
    return {
        "distill_seconds": round(time.perf_counter() - started),
        "teacher": score(dataset, test, Classifier.load(model).predict(test)),
        "static": score(dataset, test, static.predict(test)),
        "agreement": (static.record.distilled or {})["agreement"],
        "megabytes": sum(file.stat().st_size for file in (folder / "static").iterdir()) / 1e6,
    }


class Remembering(Classifier):
    """It reads each chunk only once."""

    def __init__(self, model: Path) -> None:
        super().__init__(model)
        self.readings: dict[tuple[str, ...], Reading] = {}

    def read(self, inputs: pd.DataFrame) -> Reading:
        if (texts := tuple(inputs.text)) not in self.readings:
            self.readings[texts] = super().read(inputs)
        return self.readings[texts]


def cascade_rows(data: Path, dataset: str) -> pd.DataFrame:
    return read(data, dataset, "test")[: CASCADE_ROWS.get(dataset, 2000)]


def highest_promise(model: Classifier) -> float:
    for precision in PRECISIONS:
        with suppress(InputError):
            model.decision.promise(precision)
            return precision
    raise ValueError("It can promise no precision.")


def judged(model: Classifier, test: pd.DataFrame, foreign: pd.DataFrame, precision: float) -> Row:
    """By the end of each column's name."""
    found = {"": (predict(model, test).prediction == test.label).mean()}
    for name, df in {"_declined": test, "_declined_foreign": foreign}.items():
        found[name] = predict(model, df, reject_unknown=True).prediction.isna().mean()
    answered = predict(model, test, precision=precision).dropna(subset="prediction")
    found |= {"_answered": len(answered) / len(test), "_right": (answered.prediction == answered.label).mean()}
    return found | {"_highest": highest_promise(model)}


def teach(model: Path, table: pd.DataFrame, rows: int, seed: int) -> None:
    """A cascade, a static model, and for model2vec the texts that they were taught."""
    teacher, folder = Remembering(model), model.parent
    distill(teacher, table, folder / "cascade", rows=rows, seed=seed, cascade=True)
    distilled = distill(teacher, table, folder / "static", rows=rows, seed=seed).record.distilled or {}
    texts = [text for chunk in teacher.readings for text in chunk][:rows]
    answers = np.concatenate([reading.logits.argmax(1) for reading in teacher.readings.values()])[:rows]
    taught = pd.DataFrame({"text": texts, "label": np.array(teacher.classes)[answers]})
    taught.assign(held=taught.index < distilled["held_out"]).to_parquet(folder / "taught.parquet")


def cascade(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    table, test = hidden(given.data, dataset, seed), cascade_rows(given.data, dataset)
    foreign = pd.concat([read(given.data, name, "test")[:250] for name in ("dbpedia14", "sms_spam")])
    with notes_to(None):
        folder = (model := teacher_of(given, dataset, seed)).parent
        if not (folder / "taught.parquet").exists():
            teach(model, table, CASCADES[dataset], seed)
        models = {"teacher": Remembering(model), "cascade": Remembering(folder / "cascade")}
        precision = min(map(highest_promise, models.values()))
        found = {"precision": precision, "passed_on": (models["cascade"].record.distilled or {})["passed_on"]}
        found["static"] = score(dataset, test, Classifier(folder / "static").predict(test))
        for name, each in models.items():
            found |= {f"{name}{key}": value for key, value in judged(each, test, foreign, precision).items()}
    return found


def model2vec(given: argparse.Namespace, *arguments: object) -> list[str]:
    return list(map(str, [given.model2vec, HERE / "model2vec_rival.py", *arguments]))


def rival(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    """From the labels alone, with 500 more to choose its settings on; and from what the static model was taught."""
    (df, shown), test = drawn(given.data, dataset, seed), cascade_rows(given.data, dataset)
    folder, found = FOLDER / f"{dataset}-{seed}", Row()
    pd.concat([df[shown].assign(held=False), df[~shown][:500].assign(held=True)]).to_parquet(folder / "labels.parquet")
    test.to_parquet(folder / "test.parquet")
    for name in ("labels", "taught"):
        model, out = folder / f"model2vec-{name}", folder / "found.parquet"
        command = model2vec(given, "train", FOLDER / "model2vec", folder / f"{name}.parquet", model)
        chosen = json.loads(subprocess.check_output(command).splitlines()[-1])
        subprocess.run(model2vec(given, "predict", model, folder / "test.parquet", out, "pyarrow"), check=True)
        found[f"model2vec_{name}"] = score(dataset, test, pd.read_parquet(out).prediction.astype(test.label.dtype))
        found[f"{name}_settings"] = f"rate {chosen['rate']}, {'weighted' if chosen['weighted'] else 'unweighted'}"
    return found


def short_rows(data: Path, count: int) -> pa.Table:
    """Each is a short text of one of three sets, and a number of its own, so that no two rows are alike."""
    texts = pd.concat([read(data, name, "train").text for name in ("banking77", "trec6", "sms_spam")])
    ids = np.arange(count, dtype=np.int32)
    drawn_texts = texts.sample(count, replace=True, random_state=0).reset_index(drop=True)
    return pa.table({"id": ids, "text": drawn_texts + " " + pd.Series(ids).astype(str)})


def onnx_of(folder: Path) -> Path:
    return folder / "onnx" if (folder / "onnx").exists() else export_onnx(folder / "model", folder / "onnx")


def seconds_of(command: list[Any], checkout: Path = HERE.parent) -> float:
    """From the start of a process to its end."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, cwd=checkout, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started


def in_turn(commands: dict[str, tuple[Any, ...]], rounds: int) -> Row:
    """The median seconds of each."""
    times = [{name: seconds_of(*command) for name, command in commands.items()} for _ in range(rounds)]
    return {str(name): value for name, value in pd.DataFrame(times).median().items()}


def for_the_release_before(model: Path) -> Path:
    """The same weights, under the format's number that 0.3.0 reads."""
    copy = shutil.copytree(model, model.with_name(f"{model.name}-before"), dirs_exist_ok=True)
    record = json.loads((marker := copy / f"{model.name}.json").read_text())
    marker.write_text(json.dumps(record | {"format_version": {"static": 1, "onnx": 4}[model.name]}))
    return copy


def both_releases(given: argparse.Namespace, model: Path, file: Path) -> dict[str, tuple[Any, ...]]:
    def command(model: Path, name: str) -> list[Any]:
        return [*COMMAND, "predict", model, file, "--out", FOLDER / f"{name}{file.suffix}", "--overwrite"]

    return {
        "ours": (command(model, "ours"),),
        "before": (command(for_the_release_before(model), "before"), given.before),
    }


def speed(given: argparse.Namespace, dataset: str, seed: int, suffix: str = ".csv") -> Row:
    folder, file = FOLDER / f"{dataset}-{seed}", FOLDER / f"rows{suffix}"
    if dataset == "imdb":
        rows = pd.concat([read(given.data, "imdb", split)[["text"]] for split in ("train", "test", "unlabeled")])
    else:
        rows = short_rows(given.data, 10**6).to_pandas()
    write, read_back = (rows.to_csv, pd.read_csv) if suffix == ".csv" else (rows.to_parquet, pd.read_parquet)
    write(file, index=False)
    commands = both_releases(given, folder / "static", file)
    for library in ("pandas", "pyarrow") if suffix == ".csv" else ("pyarrow",):
        out = FOLDER / f"model2vec{suffix}"
        commands[library] = (model2vec(given, "predict", folder / "model2vec-taught", file, out, library),)
    rates = {f"{name}_rate": len(rows) / seconds for name, seconds in in_turn(commands, given.rounds).items()}
    ours, before = (read_back(FOLDER / f"{name}{suffix}").prediction for name in ("ours", "before"))
    return rates | {"rows": len(rows), "same_answers": (ours == before).mean()}


def cold(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    folder, found = FOLDER / f"{dataset}-{seed}", Row()
    short_rows(given.data, 1).to_pandas().to_csv(file := FOLDER / "rows.csv", index=False)
    for model in (folder / "static", onnx_of(folder)):
        found |= {f"{model.name}_{name}": each for name, each in in_turn(both_releases(given, model, file), 7).items()}
    return found


def cascade_speed(given: argparse.Namespace, dataset: str, seed: int) -> Row:
    """On the test rows, in this process."""
    folder, test, found = FOLDER / f"{dataset}-{seed}", cascade_rows(given.data, dataset), Row()
    for name, model in {"onnx": Classifier(onnx_of(folder)), "cascade": Classifier(folder / "cascade")}.items():
        model.predict(test[:20])
        started = time.perf_counter()
        model.predict(test)
        found[f"{name}_rate"] = len(test) / (time.perf_counter() - started)
    return found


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


EXPERIMENTS: dict[str, tuple[Any, Iterable[str]]] = {  # each with its data sets
    "accuracy": (accuracy, DATASETS),
    **{each.__name__: (each, CASCADES) for each in (cascade, rival, cascade_speed)},
    "speed": (speed, [TIMED, "imdb"]),
    "speed_parquet": (partial(speed, suffix=".parquet"), [TIMED]),
    **{each.__name__: (each, [TIMED]) for each in (cold, memory, service, endurance, on_ray)},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds trec6/train.csv.gz and so on; see the benchmarks page")
    parser.add_argument("names", nargs="+", choices=EXPERIMENTS, help="cascade and rival make the others' models")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=DATASETS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--model2vec", default=sys.executable)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--rounds", type=int, default=3, help="of each timed command")
    given = parser.parse_args()
    for name in given.names:
        measure, datasets = EXPERIMENTS[name]
        for seed in given.seeds if name == "accuracy" else given.seeds[:1]:
            for dataset in (dataset for dataset in datasets if dataset in given.datasets):
                key = {"experiment": name, "dataset": dataset, "seed": seed}
                run_once(FILE, key, partial(measure, given, dataset, seed))


if __name__ == "__main__":
    main()
