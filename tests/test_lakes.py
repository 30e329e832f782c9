"""Folders of parts, Delta tables, and a real S3 server on loopback."""

import datetime
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from helpers import CASES, make_table, spy_on
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import fs

from fastai_lp.all import Classifier, InputError, predict, predict_file, read_table, train
from fastai_lp.cli import main, manual
from fastai_lp.io.stores import located
from fastai_lp.runtime.batch import BatchJob


@pytest.fixture(autouse=True)
def static(exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(exports / "static")


def rows(first, count=2, **more):
    ids = list(range(first, first + count))
    return pa.table({"id": ids, "text": [f"apple {i}" for i in ids], **{k: [v] * count for k, v in more.items()}})


def save(files, folder="lake"):
    for name, content in files.items():
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content) if isinstance(content, str) else pq.write_table(content, file)


def ids_in(table):
    return sorted(map(int, read_table(table)["id"]))


LAKES = {
    "hive": {"day=1/000000_0": rows(0), "day=2/part-0.parquet": rows(2), "day=2/20260101_abc": rows(4)},
    "subfolders": {"a.parquet": rows(0), "late/b.parquet": rows(2), "testimonials/c.pq": rows(4)},
    "dates": {"2026/01/01/a.parquet": rows(0), "2026/01/02/a.parquet": rows(2), "2026/02/01/a.parquet": rows(4)},
    "text": {"01/a.csv": "id,text\n0,a\n1,b\n2,c\n3,d\n", "02/a.tsv": "id\ttext\n4\te\n5\tf\n"},
    "hidden": {"_day=1/a.parquet": rows(0, 6), "_temporary/0/a.parquet": rows(9), "._a.parquet": "x", "_SUCCESS": ""},
}


@pytest.mark.parametrize("kind", LAKES)
def test_every_row_of_a_folder_is_read(static, capsys, kind):
    save(LAKES[kind])
    assert ids_in("lake") == list(range(6)) and not capsys.readouterr().out
    predict_file(static, "lake", "parts/")
    assert sorted(map(int, pd.read_parquet("parts", ignore_prefixes=["_SUCCESS", "_job", "."]).id)) == list(range(6))


def test_a_file_that_is_left_out_is_named(capsys):
    save({"a.parquet": rows(0), "old/b.csv": "id,text\n7,a\n", "notes.txt": "Hi"})
    assert ids_in("lake") == [0, 1] and "'notes.txt', 'old/b.csv'" in capsys.readouterr().out
    save({"ham/part-1.txt": "Hi", "spam/2.txt": "Win", "index.csv": "text\nHi\n"}, "texts")
    assert read_table("texts").label.tolist() == ["ham", "spam"] and "'index.csv'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("beside", "cause"),
    [("metadata/00001-a.metadata.json", "Iceberg"), (".hoodie/1.commit", "Hudi"), ("test/b.parquet", "splits 'test'")],
)
def test_a_folder_whose_files_are_not_one_table_is_refused(beside, cause):
    save({"data/a.parquet": rows(0), beside: rows(2)})
    with pytest.raises(InputError, match=cause):
        read_table("lake")


def save_delta(folder):
    """Its current rows are 10 to 15."""
    write_deltalake(folder, rows(0, 10, shop="a"), partition_by=["shop"])
    write_deltalake(folder, pa.concat_tables([rows(10, 3, shop="a b/%"), rows(13, 4, shop="c")]), mode="overwrite")
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).delete("id = 16")


def test_a_delta_table_gives_its_current_rows(static):
    save_delta("in/delta")
    write_deltalake("in/delta", rows(20, 1, shop=None, stars=5), mode="append", schema_mode="merge")
    assert ids_in("in/delta") == [*range(10, 16), 20]
    predict_file(static, "in/delta", "parts/")
    found = duckdb.sql("SELECT id, shop, stars FROM 'parts/**/*.parquet' WHERE id IN (10, 13, 20) ORDER BY id")
    assert found.fetchall() == [(10, "a b/%", None), (13, "c", None), (20, None, 5)]
    DeltaTable("in/delta").delete("id = 10")
    with pytest.raises(InputError, match=r"input.* changed"):
        predict_file(static, "in/delta", "parts/")
    for folder in ("in", "in/delta/shop=c"):
        with pytest.raises(InputError, match="Delta table's own folder"):
            read_table(folder)


def test_a_delta_table_whose_files_hold_deleted_rows_is_refused():
    write_deltalake("delta", rows(0), configuration={"delta.enableDeletionVectors": "true"})
    with pytest.raises(InputError, match="deletionVectors"):
        read_table("delta")


def test_a_jobs_parts_share_one_schema(static):
    predict_file(static, [CASES / "day_1.jsonl", CASES / "day_2.jsonl"], "parts/")
    assert len({pq.read_schema(part) for part in Path("parts").glob("part-*")}) == 1
    wanted = [(None, None)] * 4 + [(f"A{i}", i) for i in range(4)]
    assert duckdb.sql("SELECT \"order\", rating FROM 'parts/*.parquet'").fetchall() == wanted
    assert list(pd.read_parquet("parts")) == ["text", "order", "rating", "prediction", "confidence"]


VALUES = [None, 1, 2.5, "a", True, [], [1], ["a"], {"a": 1}, {"b": "x"}]


def test_no_cell_is_lost_whatever_the_files_types(static):
    model = Classifier(static)

    @given(st.lists(st.sampled_from(VALUES), min_size=2, max_size=3))
    def check(values):
        save({f"{i}.jsonl": json.dumps({"text": "iron", "x": value}) for i, value in enumerate(values)})
        shutil.rmtree("parts", ignore_errors=True)
        predict_file(model, [f"lake/{i}.jsonl" for i in range(len(values))], "parts/")
        for value, cell in zip(values, pq.read_table("parts")["x"].to_pylist(), strict=True):
            cell = {key: part for key, part in cell.items() if part} if isinstance(cell, dict) else cell
            assert cell == value or cell.lower() == str(value).lower()

    check()


def test_files_of_other_partitions_get_them_as_columns(static):
    save({"day=1/a.parquet": rows(0, 1), "shop=b/a.parquet": rows(1, 1), "z.parquet": rows(2, 1)})
    predict_file(static, "lake", "parts/")
    found = duckdb.sql("SELECT id, day, shop FROM 'parts/*.parquet'").fetchall()
    assert found == [(0, "1", None), (1, None, "b"), (2, None, None)]


def test_sparks_times_stay_in_a_unit_that_it_reads(static):
    pq.write_table(rows(0, at=(at := datetime.datetime(9999, 1, 1))), "t.parquet", use_deprecated_int96_timestamps=True)
    predict_file(static, "t.parquet", "parts/")
    assert pq.read_table("parts")["at"].equals(pa.chunked_array([[at, at]], pa.timestamp("us")))


def as_format_1(marker):
    record = json.loads(marker.read_text()) | {"format_version": 1}
    marker.write_text(json.dumps({name: value for name, value in record.items() if name != "partitions"}))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_renamed_partition_is_a_changed_input(static, monkeypatch, is_format_1):
    save({"day=1/a.parquet": rows(0, 1), "day=2/a.parquet": rows(1, 1)})
    made = spy_on(monkeypatch, BatchJob, "make")
    for _ in range(2):
        predict_file(static, "lake", "parts/")
        if is_format_1:
            as_format_1(Path("parts/_job.json"))
    Path("lake/day=2").rename("lake/day=3")
    with pytest.raises(InputError, match="partitions changed"):
        predict_file(static, "lake", "parts/")
    assert len(made) == 2 and pd.read_parquet("parts").day.tolist() == [1, 2]
    predict_file(static, "lake", "parts/", overwrite=True)
    assert pd.read_parquet("parts").day.tolist() == [1, 3]


def test_an_edited_text_is_a_changed_input(static):
    save({"a/1.txt": "iron", "b/2.txt": "lake"})
    predict_file(static, "lake", "parts/")
    save({"a/1.txt": "apple"})
    with pytest.raises(InputError, match="input changed"):
        predict_file(static, "lake", "parts/")
    with pytest.raises(InputError, match="read as a part of it"):
        predict_file(static, "lake", "lake/parts/")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_damaged_part_is_made_again(static, name):
    save({"a.parquet": rows(0), "a.csv": "id,text\n0,a\n1,b\n"})
    predict_file(static, f"lake/{name}", "parts/")
    whole = (part := Path("parts/part-00000-00000.parquet")).read_bytes()
    for damaged in (b"", whole[:-9], pd.read_parquet(part)[:0].to_parquet()):
        part.write_bytes(damaged)
        predict_file(static, f"lake/{name}", "parts/")
        assert part.read_bytes() == whole


def test_a_macs_hidden_files_in_a_models_folder_are_passed_over(static, capsys):
    predict_file(model := shutil.copytree(static, "model"), CASES / "base.csv", "parts/")
    Path(model, "._static.json").write_bytes(b"\0\5\x16\7\xb0\xff")
    predict_file(model, CASES / "base.csv", "parts/")
    assert "Going on after 1 part" in capsys.readouterr().err


@pytest.fixture(scope="module")
def s3_endpoint(tmp_path_factory):
    command, log = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"], tmp_path_factory.mktemp("s3")
    with (log / "log").open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", (log / "log").read_text())):
                with pytest.raises(subprocess.TimeoutExpired):
                    server.wait(0.1)
            yield found[0]
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_endpoint, monkeypatch, tmp_path):
    """The URL of a new one. Every client is held to the server above, with made-up credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"ENDPOINT_URL": s3_endpoint, "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
    settings |= {"ACCESS_KEY_ID": "made-up", "SECRET_ACCESS_KEY": "made-up"}
    for name, value in (settings | dict.fromkeys(["CONFIG_FILE", "SHARED_CREDENTIALS_FILE"], os.devnull)).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = tmp_path.name.replace("_", "-")
    build_opener(ProxyHandler({})).open(Request(f"{s3_endpoint}/{name}", method="PUT")).close()
    yield f"s3://{name}"
    assert not Path("s3:").exists()


def put(url, content):
    store, path = fs.FileSystem.from_uri(url)
    with store.open_output_stream(path, compression=None) as sink:
        sink.write(content)


def test_a_job_reads_and_writes_a_store(static, bucket, monkeypatch):
    save(LAKES["hive"])
    fs.copy_files("lake", f"{bucket}/in")
    made, command = spy_on(monkeypatch, BatchJob, "make"), ["predict", static, f"{bucket}/in/", "--out"]
    assert main([*command, f"{bucket}/found/"]) == 0
    put(f"{bucket}/found/day=1/part-00000-00000.parquet", b"")
    assert main([*command, f"{bucket}/found"]) == 0 and len(made) == 4
    found = pq.read_table(f"{bucket}/found").sort_by("id")
    assert found["id"].to_pylist() == list(range(6)) and found["day"].to_pylist() == [1, 1, 2, 2, 2, 2]
    assert set(found["prediction"].to_pylist()) == set(predict(static, f"{bucket}/in").prediction) == {"fruit"}

    pq.write_table(rows(6), f"{bucket}/in/day=1/000000_0")  # of the same size, and perhaps in the same second
    assert main([*command, f"{bucket}/found/"]) == 2 and main([*command, f"{bucket}/found/", "--overwrite"]) == 0
    assert ids_in(f"{bucket}/found") == list(range(2, 8))
    put(f"{bucket}/mine/notes.md", b"Hi")
    assert main([*command, f"{bucket}/mine/", "--overwrite"]) == main([*command, f"{bucket}/in/found/"]) == 2


@pytest.mark.parametrize("name", ["my rows.csv", "rows.jsonl.gz", "rows.xlsx", "rows.parquet"])
def test_a_table_in_a_store_is_replaced_by_the_same_rule(static, bucket, name):
    for _ in range(2):
        predict_file(static, CASES / "gym_new.csv", url := f"{bucket}/{name}")
    assert read_table(url).text.tolist() == read_table(CASES / "gym_new.csv").text.tolist()
    with pytest.raises(InputError, match="is an input file"):
        predict_file(static, url, url)
    put(url.replace(" ", "%20"), b"text\nedited\n")
    with pytest.raises(InputError, match="not as predict wrote it"):
        predict_file(static, CASES / "gym_new.csv", url)
    assert located(url).read_bytes() == b"text\nedited\n"


def test_any_command_reads_a_store(static, exports, bucket, tiny, capsys):
    save_delta("delta")
    fs.copy_files("delta", f"{bucket}/delta")
    assert ids_in(f"{bucket}/delta") == list(range(10, 16))
    put(f"{bucket}/t.csv", make_table(30, 30, seed=5).to_csv(index=False).encode())
    assert main(["evaluate", static, f"{bucket}/t.csv"]) == 0
    assert len(train(f"{bucket}/t.csv", "quick", model=tiny(), check=False).dls.train_ds) == 30
    put(f"{bucket}/new.csv", make_table(30, 0).to_csv(index=False).encode())
    assert main(["suggest", str(exports / "model"), f"{bucket}/new.csv", "-n", "3", "--out", f"{bucket}/next.csv"]) == 0
    assert len(read_table(f"{bucket}/next.csv")) == 3
    assert main(["predict", static, f"{bucket}/none.csv"]) == 2 and "does not exist" in capsys.readouterr().err


def test_no_command_takes_a_url_for_a_path(static, exports, bucket, tiny, capsys):
    make_table(60, 24).to_csv("t.csv", index=False)
    url, model, small = f"{bucket}/x", exports / "model", ["t.csv", "--model", tiny()]
    commands = [
        *([name, *small, "--out", url] for name in ("train", "compare", "label")),
        *([name, model, "t.csv", "--out", url] for name in ("distill", "evaluate", "drift", "count")),
        *(["export", model, kind, "--out", url] for kind in ("--onnx", "--transformers")),
        *([name, url, "t.csv"] for name in ("predict", "evaluate")),
        ["serve", url],
        ["export", url, "--onnx"],
        ["demo", "--out", url],
        ["pretrain", "t.csv", "--out", url],
        ["label", *small, "--out", "labels.csv", "--model-out", url],
        ["ask", "t.csv", "--llm", tiny("gpt2"), "--out", url],
        ["train", *small, "--out", "m", "--classes", url],
        ["train", "t.csv", "--out", "m", "--model", url],
        ["predict", static, "t.csv", "--out", "ftp://127.0.0.1/found/"],
        ["suggest", "t.csv", "--out", "ftp://127.0.0.1/x.csv"],
        ["discover", "t.csv", "--out", "ftp://127.0.0.1/x.csv"],
    ]
    assert {command[0] for command in commands} == set(re.findall(r"^## `(\w+)`", manual(), re.MULTILINE))
    for command in commands:
        assert main(list(map(str, command))) == 2 and "URL" in capsys.readouterr().err, command
    assert not list(Path().glob("*:"))
    assert predict(static, "https://example.org/apple").shape == (1, 3)


@pytest.mark.slow
def test_ray_reads_and_writes_a_store(static, bucket, own_ray):
    save(LAKES["subfolders"])
    fs.copy_files("lake", f"{bucket}/in")
    put(f"{bucket}/more.jsonl", b'{"id": 6, "text": "iron", "stars": 5}')
    inputs = [f"{bucket}/in", f"{bucket}/more.jsonl"]
    predict_file(static, inputs, f"{bucket}/ray/", engine="ray")
    predict_file(static, inputs, "here/")
    assert len(found := pq.read_table(f"{bucket}/ray")) == 7 and found.equals(pq.read_table("here"))
    store, path = fs.FileSystem.from_uri(f"{bucket}/ray")
    assert len(store.get_file_info(fs.FileSelector(path))) == 6
