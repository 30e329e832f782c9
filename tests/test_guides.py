"""Every snippet in the README, CONTRIBUTING.md and the notebooks' prose runs as it is written.

It gets stand-in tables and tiny models, and only its ports are changed, to ones that the test owns.
FASTAI_LP_MANUAL names another checkout whose snippets to run.
"""

import _thread
import fnmatch
import glob
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from helpers import FILLER, MANUAL, PROJECT, notebooks

import fastai_lp.all
from fastai_lp.all import SemiSupervisedDataLoaders, semi_supervised_learner
from fastai_lp.cli import main, manual

# A line of shell, or a block of Python, that has one of these patterns is not run.
NOT_RUN = {
    r"^pip install ": "an install; scripts/test-install and the test of the light install make them",
    r"^(scripts|\.venv)/": "it installs, and then runs `fastai-lp demo`, these tests, or another step of .ci/run",
    r"s3://": "needs a bucket; tests/test_lakes.py has one on loopback",
    r"^docker ": "needs a Docker engine",
    r"^hf upload ": "publishes to an account on the Hub",
    r"^accelerate launch --multi_gpu ": "needs two GPUs",
    r"^python benchmarks/\w+\.py DATA": "needs public data sets that don't ship with the project, and takes hours",
    r"\bspark\.sparkContext\b": "needs Spark, and so Java",
    r"text_classifier_learner\(dls, AWD_LSTM": "downloads fastai's weights; scripts/test-install runs it on stand-ins",
}
SLOW = r"^torchrun |--engine ray|--cascade|^fastai-lp (train|compare|pretrain) |\b(train|fit_one_cycle)\(|onnx"
PAGES = [MANUAL / "README.md", MANUAL / "CONTRIBUTING.md", *(MANUAL / "nbs" / name for name in notebooks())]
ENCODERS = ["intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"]
CLASSES = {
    "billing": ["invoice", "charged", "refund", "card"],
    "delivery": ["parcel", "courier", "arrived", "depot"],
    "account": ["password", "login", "profile", "email"],
    "bug": ["crash", "error", "freezes", "blank"],
}


def prose(page):
    if page.suffix == ".md":
        return page.read_text(encoding="utf-8")
    cells = json.loads(page.read_text(encoding="utf-8"))["cells"]
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def snippets():
    """Each fenced block that names a language. One that names none is a picture."""
    for page in PAGES:
        blocks = re.findall(r"^ *```(.*?)\n(.*?)^ *```", prose(page), re.DOTALL | re.MULTILINE)
        for number, (language, code) in enumerate(blocks, 1):
            if language:
                yield as_case(f"{page.relative_to(MANUAL).as_posix()}:{number}", language, code)


def as_case(name, language, code):
    steps = code.replace("\\\n", "").splitlines() if language == "sh" else [code]
    reasons = {step: reason for step in steps for pattern, reason in NOT_RUN.items() if re.search(pattern, step)}
    steps = [step for step in steps if step not in reasons]
    marks = [] if steps else [pytest.mark.skip(reason="; ".join(dict.fromkeys(reasons.values())))]
    if any(re.search(SLOW, step) for step in steps):  # a whole fit, an export to ONNX, or more processes
        marks.append(pytest.mark.slow)
    return pytest.param(language, steps, id=name, marks=marks)


def make_tickets(n, labeled, seed):
    rng = np.random.default_rng(seed)
    labels = [list(CLASSES)[i % len(CLASSES)] for i in range(n)]
    texts = [
        " ".join(rng.permutation([label, *rng.choice(CLASSES[label], 3), *rng.choice(FILLER, 2)])) for label in labels
    ]
    return pd.DataFrame({"text": texts, "label": labels[:labeled] + [None] * (n - labeled)})


def save_encoder(folder):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [*special, *FILLER, *CLASSES, *(word for words in CLASSES.values() for word in words)]
    hf.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    hf.BertForMaskedLM(hf.BertConfig(vocab_size=len(words), **sizes)).save_pretrained(folder)


def write_tables():
    tickets, new = make_tickets(160, 100, seed=0), make_tickets(60, 0, seed=1)[["text"]]
    truth = make_tickets(160, 160, seed=0).label
    tickets.assign(llm=truth, old_tag=truth.where(truth.index % 3 > 0)).to_csv("tickets.csv", index=False)
    make_tickets(60, 60, seed=1)[:24].assign(suggested_by=None).to_csv("labels.csv", index=False)
    for name, seed in (("ann.csv", 0), ("bob.csv", 1)):
        make_tickets(60, 60, seed=3).sample(40, random_state=seed).assign(suggested_by=None).to_csv(name, index=False)
    make_tickets(40, 40, seed=2).to_csv("test.csv", index=False)
    for name in ("new.csv", "last_night.csv", "millions.csv", "day-1.csv", "day-2.csv"):
        new.to_csv(name, index=False)
    new.assign(created=pd.date_range("2025-01-01", periods=len(new))).to_csv("dated.csv", index=False)
    Path("lake").mkdir()
    new.to_parquet("lake/part-0.parquet")
    Path("classes.txt").write_text("\n".join(CLASSES))
    Path("wikitext-103.txt").write_text("\n".join(tickets.text))


@pytest.fixture(scope="module")
def workspace(build_once):
    """The files that the snippets name. A folder with a model's name is read in place of that model."""

    def build(folder):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            torch.manual_seed(0)
            for name in ENCODERS:
                save_encoder(name)
            write_tables()
            assert main(["train", "tickets.csv", "--method", "quick", "--no-cache", "--out", "model"]) == 0
            assert main(["export", "model", "--transformers"]) == 0
            assert main(["distill", "model", "tickets.csv", "--out", "static"]) == 0

    return build_once("workspace", build)


class Llm(BaseHTTPRequestHandler):
    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        message = {"role": "assistant", "content": json.dumps({"class": next(c for c in CLASSES if c in text)})}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"index": 0, "message": message}]}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def llm_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Llm) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Shell:
    """Runs the lines of a snippet. `fastai-lp` runs in this process, which saves importing torch for each."""

    def __init__(self, monkeypatch, capsys, llm_port):
        self.monkeypatch, self.capsys, self.port = monkeypatch, capsys, free_port()
        self.own = {"localhost:11434": f"127.0.0.1:{llm_port}", "localhost:8000": f"127.0.0.1:{self.port}"}

    def words(self, line):
        for written, own in self.own.items():
            line = line.replace(written, own)
        words = shlex.split(line.replace("--port 8000", f"--port {self.port}"), comments=True)
        for word in words:
            assert "://" not in word or word.split("/")[2] in self.own.values(), f"No stand-in serves {word}."
        return [each for word in words for each in sorted(glob.glob(word)) or [word]]  # noqa: PTH207

    def run(self, lines):
        for i, line in enumerate(lines):
            match self.words(line):
                case []:
                    pass
                case ["export", assignment]:
                    self.monkeypatch.setenv(assignment.partition("=")[0], "not-a-real-key")
                case ["fastai-lp", "serve", *flags]:
                    port = [] if "--port" in flags else ["--port", str(self.port)]
                    self.until_ctrl_c(["serve", *flags, *port], "health", meanwhile=lines[i + 1 :])
                    return
                case ["fastai-lp", "label", *flags]:
                    self.until_ctrl_c(["label", *flags])
                case ["fastai-lp", *arguments]:
                    assert main(arguments) == 0, line
                    assert "--out" not in arguments or Path(arguments[arguments.index("--out") + 1]).exists()
                case ["curl", address, *flags] if address.split("/")[0] in self.own.values():
                    answer = subprocess.check_output(["curl", "--fail", "--noproxy", "*", address, *flags])
                    assert b"delivery" in answer
                case ["torchrun", *arguments]:
                    self.torchrun(arguments)
                case _:
                    pytest.fail(f"Nothing runs `{line}`. Teach Shell.run to, or give the reason in NOT_RUN.")

    def until_ctrl_c(self, arguments, path="", meanwhile=()):
        """Run a server. Another thread opens the address that it prints, runs the lines `meanwhile`, and stops it."""
        ended = threading.Event()

        def visit():
            printed = ""
            while not (address := re.search(r"(?:Serving at|Open) (http://127\.0\.0\.1:\S+)\n", printed)):
                assert not ended.wait(0.05), printed
                printed += "".join(self.capsys.readouterr())
            try:
                urlopen(f"{address[1]}/{path}" if path else address[1], timeout=60).close()
                self.run(meanwhile)
            finally:
                _thread.interrupt_main()

        with ThreadPoolExecutor(1) as pool:
            visitor = pool.submit(visit)
            try:
                status = main(arguments)
            finally:
                ended.set()
            assert status == 0
            visitor.result()

    def torchrun(self, arguments):
        loopback = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(self.port)}
        env = os.environ | loopback | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        subprocess.run([sys.executable, "-m", "torch.distributed.run", *arguments], check=True, env=env, timeout=600)


def names_for(code):
    """What the page has defined before a snippet. One that imports for itself is given nothing."""
    if re.search(r"^(from|import) ", code, re.MULTILINE):
        return {}
    df = make_tickets(60, 20, seed=0)
    learn = semi_supervised_learner(SemiSupervisedDataLoaders.from_df(df.dropna(), epoch_steps=5))
    return vars(fastai_lp.all) | {"df": df, "learn": learn, "texts": df.text[df.label.isna()]}


@pytest.mark.parametrize(("language", "steps"), list(snippets()))
def test_snippet(language, steps, workspace, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "work"))
    if any("model/onnx" in step for step in steps):
        assert main(["export", "model", "--onnx"]) == 0
    if any("--engine ray" in step for step in steps):
        request.getfixturevalue("own_ray")
    assert language in ("sh", "python"), f"Nothing runs a snippet in {language}."
    if language == "python":
        exec(steps[0], names_for(steps[0]))
    else:
        with llm_server() as port:
            Shell(monkeypatch, capsys, port).run(steps)


def test_every_link_leads_to_a_file():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose(page))]
    assert links and [(page.name, target) for page, target in links if not (page.parent / target).exists()] == []


def test_the_sidebar_lists_every_page_once():
    entries = re.findall(r"[\w/]+(?:\.ipynb|\*)", (MANUAL / "nbs/sidebar.yml").read_text())
    listed = [name for entry in entries for name in fnmatch.filter(notebooks(), entry) or [entry]]
    assert sorted(listed) == notebooks()


def test_the_command_line_page_links_to_the_flags_of_every_command():
    links = re.findall(r"\]\(#([\w-]+)\)", prose(PROJECT / "nbs/command_line.ipynb"))
    assert set(links) == set(re.findall(r"\{#([\w-]+)\}", manual()))
