"""`fastai-lp serve`, as a real process on loopback."""

import asyncio
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from helpers import make_pairs, make_valid
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families

from fastai_lp.all import Classifier, predict
from fastai_lp.runtime.decision import Reading
from fastai_lp.serving.service import Batcher

KEY, TEXTS = "a-test-key", [*make_valid(40).text, ""]
LONG = ["apple river " * 120] * 64


@contextmanager
def serving(model, *flags):
    command = [sys.executable, "-m", "fastai_lp", "serve", model, "--port", "0", *flags]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"FASTAI_LP_API_KEY": KEY}
    ) as process:
        try:
            process.url = next(found[0] for line in process.stderr if (found := re.search("http://127.0.0.1:.*", line)))
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def server(exports):
    with serving(exports / "int8", "--max-batch", "64", "--max-queue", "128", "--max-body", "200000") as process:
        yield process


def send(server, path, body=None, key=KEY):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    content = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, content, {"Authorization": f"Bearer {key}"})
    return connection


def call(server, path, body=None, key=KEY):
    response = send(server, path, body, key).getresponse()
    content = response.read().decode()
    return response.status, json.loads(content) if "json" in response.headers["content-type"] else content


def samples(server):
    families = text_string_to_metric_families(call(server, "/metrics")[1])
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_text_gets_predicts_answer_alone_and_among_others(server, exports):
    options = {"top": 2, "probabilities": True, "reject_unknown": True, "precision": 0.8}
    wanted = predict(exports / "int8", TEXTS, **options).drop(columns="text").astype(object)
    wanted = [pytest.approx(row, abs=1e-4) for row in wanted.where(wanted.notna(), None).to_dict("records")]
    before = samples(server)
    with ThreadPoolExecutor(16) as pool:
        alone = list(pool.map(lambda text: call(server, "/predict", {"texts": [text], **options})[1]["rows"][0], TEXTS))
    assert alone == wanted and call(server, "/predict", {"texts": TEXTS, **options})[1]["rows"] == wanted

    gained = {key: value - before.get(key, 0) for key, value in samples(server).items()}
    assert gained["fastai_lp_predictions_total", "fruit"] == 2 * sum(row["prediction"] == "fruit" for row in alone)
    declined = sum(value for key, value in gained.items() if key[0] == "fastai_lp_declined_rows_total")
    assert declined == 2 * sum(row["prediction"] is None for row in alone)
    assert gained["fastai_lp_request_seconds_count", "/predict", "200"] == len(TEXTS) + 1


def test_hugging_faces_client_works_unchanged(server):
    best, second = InferenceClient(server.url, api_key=KEY).text_classification("apple pear plum", top_k=2)
    assert best.label == "fruit" and best.score > second.score
    assert [len(row) for row in call(server, "/", {"inputs": ["iron", " "]})[1]] == [3, 0]
    assert call(server, "/predict", {"texts": ["apple"], "explain": True})[1]["rows"][0]["explanation"] == "apple"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/", "{secret", 400, "Invalid JSON"),
        ("/", {"inputs": 7}, 422, "valid string"),
        ("/", {"inputs": {"text": "secret", "text_pair": "b"}}, 422, "single texts"),
        ("/", {"inputs": "secret" * 40_000}, 413, "200,000 bytes"),
        ("/predict", {"texts": ["secret"] * 65}, 413, "64 at most"),
        ("/predict", {"texts": ["secret"], "precision": 0.9999}, 422, "too few labels"),
        ("/predict", {"text": "secret"}, 422, "texts: Field required"),
    ],
    ids=range(7),
)
def test_bad_input_gets_its_cause_and_no_echo(server, path, body, status, cause):
    found, reply = call(server, path, body)
    assert found == status and cause in reply["error"] and "secret" not in reply["error"]


def test_all_but_health_needs_the_key(server):
    assert [call(server, path, key="wrong")[0] for path in ("/health", "/info", "/metrics")] == [200, 401, 401]
    assert call(server, "/", {"inputs": "iron"}, key="")[0] == 401 and call(server, "/info")[1]["max_batch"] == 64


def test_a_full_queue_says_when_to_come_back(server):
    responses = [connection.getresponse() for connection in [send(server, "/", {"inputs": LONG}) for _ in range(12)]]
    assert {(each.status, each.headers["retry-after"]) for each in responses} == {(200, None), (429, "1")}


def stalled(server, sent):
    connection = socket.create_connection(urlsplit(server.url)[1].split(":"), timeout=60)
    connection.sendall(sent)
    return connection


HEAD = f"POST / HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 1000000\r\n\r\n".encode()


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGTERM")
def test_stalled_clients_fill_no_memory_and_hold_up_no_stop(exports):
    with serving(exports / "static") as server:
        before = psutil.Process(server.pid).memory_info().rss
        connections = [stalled(server, HEAD + b" " * 999_000) for _ in range(300)]
        assert call(server, "/", {"inputs": "iron"})[0] == 200
        assert psutil.Process(server.pid).memory_info().rss - before < 200e6
        server.send_signal(signal.SIGTERM)
        assert server.wait(25) == 0 and not server.stderr.read()
        assert connections[-1].recv(12) == b"HTTP/1.1 408"


@pytest.mark.slow
def test_a_stalled_request_times_out_and_an_idle_connection_does_not(server):
    (idle := send(server, "/health")).getresponse().read()
    unused = stalled(server, b"")
    assert [each.recv(12) for each in [stalled(server, HEAD), stalled(server, HEAD[:20])]] == [b"HTTP/1.1 408"] * 2
    for connection in (idle.sock, unused):
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 200"


def test_the_work_of_a_client_that_gives_up_is_dropped(server):
    before, connection = samples(server), send(server, "/predict", {"texts": LONG[:16], "explain": True})
    connection.close()
    cut_short = ("fastai_lp_request_seconds_count", "/predict", "408")
    for _ in range(500):
        if (now := samples(server)).get(cut_short):
            break
        time.sleep(0.01)
    assert now[cut_short] == before.get(cut_short, 0) + 1 and now["fastai_lp_queue_rows",] == 0


def test_a_short_request_passes_long_ones_whose_rest_is_not_read_once_they_are_cancelled():
    seen = []

    def read(rows):
        seen.extend(text for (text,) in rows)
        time.sleep(0.06)
        return Reading(*[np.zeros(len(rows))] * 3)

    async def ask():
        batcher = Batcher(read, max_batch=256, max_queue=2048)
        long = asyncio.gather(*(batcher.read([("long " * 400,)] * 64) for _ in range(4)))
        while len(seen) < 8:
            await asyncio.sleep(0)
        await batcher.read([("short",)])
        long.cancel()
        await batcher.read([("last " * 400,)] * 3)

    asyncio.run(ask())
    assert seen.index("short") <= 9 and len(seen) < 30


def test_a_short_request_is_answered_while_a_long_row_is_being_read():
    is_reading, may_end = threading.Event(), threading.Event()

    def read(rows):
        if rows != [("short",)]:
            is_reading.set()
            assert may_end.wait(10)
        return Reading(*[np.zeros(len(rows))] * 3)

    async def ask():
        batcher = Batcher(read, max_batch=256, max_queue=2048, thread_safe=True)
        long = asyncio.ensure_future(batcher.read([("long " * 400,)]))
        await asyncio.to_thread(is_reading.wait)
        await batcher.read([("short",)])
        may_end.set()
        await long

    asyncio.run(ask())


@pytest.mark.slow
def test_a_pair_may_be_a_list_of_two_texts(short_run, tmp_path):
    short_run(make_pairs(40), "supervised", pair_col="answer", max_steps=1, check=False, out=tmp_path / "m")
    pair, inputs = ["the", "lake"], {"text": "the", "text_pair": "lake"}
    with serving(tmp_path / "m") as server:
        [wanted] = call(server, "/", {"inputs": inputs})[1]
        assert wanted[0]["score"] == pytest.approx(Classifier(tmp_path / "m").predict_proba([pair]).max(), abs=1e-4)
        assert call(server, "/", {"inputs": pair})[1] == call(server, "/", {"inputs": [pair]})[1] == [wanted]
        assert len(call(server, "/predict", {"texts": [pair, inputs]})[1]["rows"]) == 2
        assert call(server, "/predict", {"texts": []})[1] == {"rows": []}
        assert "list of two texts" in call(server, "/", {"inputs": [[*pair, "sea"]]})[1]["error"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", checks]
    flags = ["-H", f"Authorization: Bearer {KEY}", "--max-examples", "30", "--seed", "0"]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0 and "Tested: 5" in done.stdout, done.stdout + done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="has no SIGTERM")
def test_sigterm_finishes_the_requests_and_no_text_is_logged(exports):
    with serving(exports / "onnx") as server:
        connections = [send(server, "/", {"inputs": LONG}) for _ in range(8)]
        while (found := samples(server))["fastai_lp_queue_rows",] + found["fastai_lp_rows_total",] < 8 * len(LONG):
            time.sleep(0.01)
        server.send_signal(signal.SIGTERM)
        assert [connection.getresponse().status for connection in connections] == [200] * 8
        assert server.wait() == 0 and "apple" not in server.stderr.read()
