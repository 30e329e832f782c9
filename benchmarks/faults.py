"""Batch jobs that are killed, clients that stall or give up, and the light install's size.

The lake needs pyspark, and Java.
"""

import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet as pq
from common import MINILM, RUNS, Row, hidden, read, run_experiments
from production import COMMAND, keep_ray_here, serving, short_rows
from pyarrow import fs

from fastai_lp.all import distill, export_onnx, train

FOLDER, ROWS, FILES, PARTS = RUNS / "faults", 5 * 10**6, 20, 80
STALLED, LEAVING, ROUNDS, SECONDS = 300, 4, 4, 6


def model(data: Path, kind: str) -> Path:
    if not (FOLDER / "static").exists():
        table = hidden(data, "trec6", 0)
        table = pd.concat([table.dropna(), table[table.label.isna()][:1000]])
        learn = train(table, "quick", model=MINILM, check=False)
        distill(export_onnx(learn, FOLDER / "onnx"), table, FOLDER / "static", rows=2000)
    return FOLDER / kind


@contextmanager
def s3_server() -> Iterator[fs.FileSystem]:
    """moto on loopback, to which all clients are held, with made-up credentials."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    settings = {"ENDPOINT_URL": f"http://127.0.0.1:{port}", "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "made-up"}
    os.environ |= {f"AWS_{name}": value for name, value in settings.items()}
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not psutil.Process(server.pid).net_connections():
                time.sleep(0.2)
            (connection := http.client.HTTPConnection("127.0.0.1", port)).request("PUT", "/lake")
            connection.getresponse()
            yield fs.FileSystem.from_uri("s3://lake")[0]
        finally:
            server.kill()


def killed_midway(command: list[str], parts: Callable[[], int], on_ray: bool) -> int:
    """Kill a worker after a quarter of the parts, and the whole job after half. Returns the parts made by then."""

    def wait_for(count: int) -> list[psutil.Process]:
        while parts() < count:
            assert job.poll() is None
            time.sleep(2)
        return job.children(recursive=True)

    with psutil.Popen(command) as job:
        if on_ray:
            next(each for each in wait_for(PARTS // 4) if "_Worker" in " ".join(each.cmdline())).kill()
        for process in [job, *wait_for(PARTS // 2)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return parts()


def counted_by_spark(folder: str) -> tuple[int, ...]:
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    with SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate() as spark:
        return tuple(spark.read.parquet(folder).selectExpr("count(prediction)", "count(DISTINCT id)").first())


def lake(data: Path) -> Iterator[Row]:
    static, rows, size = model(data, "static"), short_rows(data, ROWS), ROWS // FILES
    keep_ray_here()
    with s3_server() as store:
        for i in range(FILES):
            pq.write_table(rows[i * size : (i + 1) * size], f"lake/in/day={i:02d}/0.parquet", 2**17, filesystem=store)
        for engine, flags in {"local": [], "ray": ["--workers", "2"]}.items():
            out, selector = f"s3://lake/{engine}/", fs.FileSelector(f"lake/{engine}", True, recursive=True)
            command = [*COMMAND, "predict", str(static), "s3://lake/in/", "--out", out, "--engine", engine, *flags]

            def parts(selector: fs.FileSelector = selector) -> int:
                return sum("/day=" in entry.path and entry.is_file for entry in store.get_file_info(selector))

            row: Row = {"engine": engine, "killed_at": killed_midway(command, parts, engine == "ray")}
            subprocess.run(command, check=True)
            found = pq.read_table(out)
            row |= {"parts": parts(), "rows": len(found), "is_exact": found.select(["id", "text"]).equals(rows)}
            with tempfile.TemporaryDirectory() as copy:  # for S3, DuckDB and Spark would download extensions
                for day in range(FILES):
                    Path(copy, f"day={day:02d}").mkdir()
                fs.copy_files(out, copy)
                df = pd.read_parquet(out, columns=["id", "prediction"])
                query = f"SELECT count(prediction), count(DISTINCT id) FROM '{copy}/*/*.parquet'"
                counts = {
                    "pandas": (df.prediction.count(), df.id.nunique()),
                    "duckdb": duckdb.execute(query).fetchall()[0],
                }
                counts["spark"] = counted_by_spark(copy)
            yield row | {name: each == (ROWS, ROWS) for name, each in counts.items()}


def post(port: int, inputs: object) -> http.client.HTTPConnection:
    (connection := http.client.HTTPConnection("127.0.0.1", port)).request("POST", "/", json.dumps({"inputs": inputs}))
    return connection


def latencies(port: int, texts: list[str], seconds: float) -> list[float]:
    """In milliseconds, of one client that sends a text after another."""
    found, end = list[float](), time.perf_counter() + seconds
    while (started := time.perf_counter()) < end:
        assert post(port, texts[len(found) % len(texts)]).getresponse().status == 200
        found.append(1000 * (time.perf_counter() - started))
    return found


def stall(port: int, stack: ExitStack) -> None:
    for _ in range(STALLED):
        client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + b" " * 999_000)


def clients(data: Path) -> Iterator[Row]:
    texts, reviews = read(data, "trec6", "test").text.tolist(), read(data, "imdb", "test").text[:64].tolist()
    times, sizes = {name: list[float]() for name in ("usual", "waiting", "gone")}, []
    with serving(*COMMAND, "serve", model(data, "onnx"), "--port", 0) as (port, server), ExitStack() as stack:
        post(port, reviews).getresponse()
        before = server.memory_info().rss
        for _ in range(ROUNDS):  # in turn, so that both meet the same machine
            times["usual"] += latencies(port, texts, SECONDS)
            stall(port, stack)
            leaving = [post(port, reviews) for _ in range(LEAVING)]
            times["waiting"] += latencies(port, texts, 2)
            sizes.append(server.memory_info().rss)
            for connection in leaving:
                connection.close()
            times["gone"] += latencies(port, texts, SECONDS)
            stack.close()
        stall(port, stack)
        started = time.perf_counter()
        server.terminate()
        row: Row = {"status": server.wait(), "stop_seconds": time.perf_counter() - started}
    for name, each in times.items():
        row |= {f"{name}_median_ms": np.median(each), f"{name}_p99_ms": np.quantile(each, 0.99)}
    yield row | {"before_mb": before / 1e6, "most_mb": max(sizes) / 1e6}


def megabytes(folder: Path, pattern: str = "*") -> float:
    return sum(file.lstat().st_size for file in folder.rglob(pattern) if file.is_file()) / 1e6


def light(data: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("fastai_lp", "slim"):
            shutil.copytree(RUNS.parent / name, Path(folder, name))
        shutil.copy(RUNS.parent / "settings.ini", folder)
        subprocess.run([sys.executable, "-m", "venv", environment := Path(folder, "env")], check=True)
        empty = megabytes(environment)
        subprocess.run([environment / "bin/pip", "install", "--quiet", Path(folder, "slim")], check=True)
        yield {"empty_mb": empty, "whole_mb": megabytes(environment), "bytecode_mb": megabytes(environment, "*.pyc")}


if __name__ == "__main__":
    run_experiments("faults", __doc__, {"lake": lake, "clients": clients, "light": light})
