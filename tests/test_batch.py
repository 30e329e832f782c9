"""Batch jobs, other libraries' tables, and where results are written."""

import os
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fatal_scorer import Fatal
from helpers import CASES, make_table, spy_on

from fastai_lp.all import Classifier, InputError, predict, predict_file, read_table
from fastai_lp.cli import main
from fastai_lp.runtime.answers import Annotator
from fastai_lp.runtime.batch import PART_ROWS

DF = make_table(50)[["text"]]
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")


@pytest.fixture
def static(exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DF.to_csv("t.csv", index=False)
    return str(exports / "static")


def many(rows):
    return pa.table({"id": pa.array(range(rows), pa.int32()), "text": (DF.text.tolist() * (rows // 50 + 1))[:rows]})


@pytest.mark.parametrize("out", ["o.parquet", "parts/"])
def test_columns_keep_their_types_whatever_the_values(static, out):
    given = pq.read_table(CASES / "typed.parquet")
    pq.write_table(given[:0], "empty.parquet")
    predict_file(static, CASES / "typed.parquet", out, reject_unknown=True)
    predict_file(static, "empty.parquet", f"empty-{out}", reject_unknown=True)
    found = pq.read_table(out)
    assert found.select(given.schema.names).equals(given) and found.schema == pq.read_table(f"empty-{out}").schema


def test_many_files_and_partitions(static):
    pq.write_to_dataset(many(100).append_column("day", [[1, 2] * 50]), "lake", partition_cols=["day"])
    assert main(["predict", static, "lake", "--out", "parts/"]) == 0
    assert pq.read_table("parts").drop_columns(["prediction", "confidence"]).equals(pq.read_table("lake"))
    assert main(["predict", static, "t.csv", "t.csv", "--out", "both.csv"]) == 0
    assert pd.read_csv("both.csv").prediction.tolist() == Classifier.load(static).predict(DF) * 2
    with pytest.raises(InputError, match=r"other columns.*--out parts/"):
        predict_file(static, ["t.csv", "lake"], "mixed.csv")


def test_a_job_goes_on_after_a_kill_and_redoes_no_part(static, monkeypatch):
    pq.write_table(table := many(8 * PART_ROWS + 5), "t.parquet", row_group_size=50_000)
    with subprocess.Popen(
        [sys.executable, "-m", "fastai_lp", "predict", static, "t.parquet", "--out", "parts/"]
    ) as job:
        while job.poll() is None and not list(Path().glob("parts/part-*")):
            time.sleep(0.005)
        job.kill()
    done, made = len(list(Path().glob("parts/part-*"))), spy_on(monkeypatch, Annotator, "for_file")
    predict_file(static, "t.parquet", "parts")
    assert 0 < done < 9 and len(made) == 9 - done and pq.read_table("parts").select(["id", "text"]).equals(table)
    assert Path("parts/_SUCCESS").exists() and not list(Path().glob("parts/.partial*"))


def test_another_jobs_parts_are_not_mixed_in(static, exports):
    predict_file(static, ["t.csv", "t.csv"], "parts/")
    for model, options, cause in [(exports / "onnx", {}, "model changed"), (static, {"top": 2}, "options changed")]:
        with pytest.raises(InputError, match=cause):
            predict_file(model, ["t.csv", "t.csv"], "parts/", **options)
    with pytest.raises(InputError, match="holds the input"):
        predict_file(static, "parts", "parts/", overwrite=True)
    predict_file(static, "t.csv", "parts/", overwrite=True)
    assert len(pq.read_table("parts")) == len(DF)


@pytest.mark.slow
def test_on_ray(static, own_ray, monkeypatch):
    import ray

    pq.write_table(many(2 * PART_ROWS + 5), "t.parquet", row_group_size=50_000)
    many(7).to_pandas().to_csv("u.csv", index=False)
    predict_file(static, ["t.parquet", "u.csv"], "here/")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    with ray.init("local", num_cpus=1, num_gpus=1, include_dashboard=False):  # the GPU is only declared
        predict_file(static, ["t.parquet", "u.csv"], "ray/", engine="ray")
        names = sorted(file.name for file in Path("here").glob("part-*"))
        assert len(names) == 4 and all(pq.read_table(f"here/{n}").equals(pq.read_table(f"ray/{n}")) for n in names)

        model, log = Classifier(static), Path("device").resolve()
        model.scorer.__class__, model.scorer.log = Fatal, log
        predict_file(model, "u.csv", "cpu/", engine="ray", device="cpu")
        assert not log.exists()
        Path("fatal.csv").write_text("text\nfatal\n")
        with pytest.raises(InputError, match=r"3 workers died on the rows of .*fatal\.csv from 1"):
            predict_file(model, "fatal.csv", "fatal/", engine="ray")
        assert log.read_text() == "None" and not Path("fatal/_SUCCESS").exists()


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "ray://127.0.0.1:10001"])
def test_an_address_that_ray_data_cannot_use_is_named(static, monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match="ray job submit"):
        predict_file(static, "t.csv", "parts/", engine="ray")


def test_a_stream_has_no_limit_on_its_whole_size(static, monkeypatch):
    monkeypatch.setattr("fastai_lp.io.records.MAX_UNPACKED", 200_000)
    pq.write_table(many(30_000), "t.parquet")
    with pytest.raises(InputError, match="bytes unpacked"):
        read_table("t.parquet")
    predict_file(static, "t.parquet", "o.parquet")
    assert pq.read_metadata("o.parquet").num_rows == 30_000


def test_polars_and_arrow_tables_come_back_as_such(static):
    model, table = Classifier.load(static), many(50)
    for given in (table, pl.from_arrow(table)):
        found = predict(model, given)
        assert type(found) is type(given) and pa.table(found)["id"].type == pa.int32()
        assert pa.table(found)["prediction"].to_pylist() == model.predict(given["text"]) == model.predict(DF)
    assert read_table(pl.from_arrow(table)).text.tolist() == DF.text.tolist()


def test_the_manuals_duckdb_recipe(static):
    model, db = Classifier.load(static), duckdb.connect()
    db.create_function(
        "classify",
        lambda texts: pa.array(model.predict(texts), pa.string()),
        ["VARCHAR"],
        "VARCHAR",
        type="arrow",
        null_handling="special",
    )
    assert db.sql("SELECT text, classify(text) AS topic FROM 't.csv'").df().topic.tolist() == model.predict(DF)
    assert db.sql("SELECT classify(NULL), classify('')").fetchall() == [(None, None)]


def test_a_sentence_that_ends_in_a_files_name_is_a_text(static):
    assert predict(static, "Cannot open apple invoice.xlsx").prediction.tolist() == ["fruit"]
    with pytest.raises(InputError, match="does not exist"):
        predict(static, "invoice.xlsx")


@pytest.mark.parametrize("name", ["static.json", "tokenizer.json"])
def test_a_models_own_file_is_not_overwritten(static, name):
    with pytest.raises(InputError, match="part of the model"):
        predict_file(static, "t.csv", Path(static, name), overwrite=True)


@on_posix
def test_a_private_file_a_link_and_a_pipe_stay_so(static):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    os.mkfifo("pipe")
    predict_file(static, "t.csv", "link.csv")
    assert Path("link.csv").is_symlink() and stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    piped = ThreadPoolExecutor().submit(Path("pipe").read_text)
    predict_file(static, "t.csv", "pipe")
    assert piped.result() == Path("private.csv").read_text() and Path("pipe").is_fifo()


@on_posix
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_leaves_nothing_behind(static, stop):
    pq.write_table(many(10**6), "t.parquet")
    command = [sys.executable, "-m", "fastai_lp", "predict", static, "t.parquet", "--out", "o.csv"]
    heed_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  (a background job ignores it)
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c) as job:
        while job.poll() is None and not any(file.stat().st_size for file in Path().glob(".partial-*/*")):
            time.sleep(0.005)
        job.send_signal(stop)
        assert b"--resume" not in job.stderr.read() and job.wait() == 128 + stop
    assert sorted(file.name for file in Path().iterdir()) == ["t.csv", "t.parquet"]
