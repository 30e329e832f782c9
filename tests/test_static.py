"""The static student, and the light install that runs it."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import WORDS, make_pairs, make_table, make_tagged, make_valid
from hypothesis import given
from hypothesis import strategies as st

from fastai_lp.all import Classifier, InputError, TrainingWarning, distill, evaluate, predict
from fastai_lp.cli import main
from fastai_lp.export.static import Bag
from fastai_lp.runtime.static import token_ids

VALID = make_valid(90)
TEXTS = st.lists(
    st.lists(st.sampled_from([*WORDS, "", "\n", "?!", "é"]), max_size=30).map(" ".join), min_size=1, max_size=8
)


@pytest.fixture(scope="module")
def loaded(exports):
    return {name: Classifier.load(exports / name) for name in ("static", "onnx", "int8")}


def test_it_works_wherever_a_model_does(exports, loaded):
    static, agreement = loaded["static"], loaded["static"].record.distilled["agreement"]
    own = np.mean(np.array(static.predict(VALID)) == Classifier.load(exports / "model").predict(VALID))
    assert own == pytest.approx(agreement, abs=0.06) and evaluate(exports / "static", VALID).accuracy > 0.9
    found = predict(exports / "static", ["the apple of pear", ""], explain=True, precision=0.8, top=2)
    assert set(found.explanation[0].split(", ")) <= {"apple", "pear"} and found.prediction.tolist() == ["fruit", None]
    assert predict(static, make_table(300, seed=5), reject_unknown=True).prediction.isna().mean() < 0.15
    assert np.array_equal(pickle.loads(pickle.dumps(static)).embed(VALID), static.embed(VALID))


@given(TEXTS)
def test_a_text_gets_the_same_answer_alone_and_in_any_batch(loaded, texts):
    for model in loaded.values():
        alone = np.concatenate([model.predict_proba([text]) for text in texts])
        assert model.predict_proba(texts) == pytest.approx(alone, abs=1e-5)


@given(TEXTS, st.integers(1, 40))
def test_word_by_word_gives_the_tokenizers_tokens(loaded, texts, max_len):
    tokenizer = loaded["static"].scorer.subwords
    tokens = token_ids(tokenizer, texts, max_len, "start")
    wanted = [tokenizer.encode(text[: 12 * max_len], add_special_tokens=False).ids[:max_len] for text in texts]
    assert [row.tolist() for row in np.split(tokens.values, tokens.starts[1:])] == wanted


def test_several_labels_a_row_get_a_threshold(short_run, tmp_path):
    teacher, test = short_run(make_tagged(200, 120), "quick", multi_label="|"), make_tagged(100, 100, seed=3)
    static = distill(teacher, make_tagged(500, 0, seed=1), tmp_path)
    assert 0 < static.threshold < 1 and evaluate(static, test).micro_f1 > evaluate(teacher, test).micro_f1 - 0.05


def test_it_warns_when_it_has_lost_much(exports, tmp_path, monkeypatch):
    monkeypatch.setattr("fastai_lp.export.static.fit_bag", lambda tokens, *_: Bag(tokens, 3))
    with pytest.warns(TrainingWarning, match="departs from its teacher"):
        distill(exports / "onnx", make_table(120), tmp_path)


def test_refusals(exports, short_run, tmp_path):
    pairs = short_run(make_pairs(), "supervised", pair_col="answer", max_steps=1)
    for teacher, df, cause in [
        (pairs, VALID, "For pairs, use export --onnx"),
        (exports / "static", VALID, "must be a transformer"),
        (exports / "model", VALID[:9], "9 different texts"),
    ]:
        with pytest.raises(InputError, match=cause):
            distill(teacher, df, tmp_path / "out")
    (shutil.copytree(exports / "static", tmp_path / "cut") / "static.npz").write_bytes(b"PK")
    assert main(["predict", str(tmp_path / "cut"), "-"]) == 2


@pytest.mark.slow
def test_the_light_install_has_no_torch_and_runs_every_command_that_it_should(exports, tmp_path):
    root, bin_ = Path(__file__).parent.parent, tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")
    for name in ("fastai_lp", "slim"):
        shutil.copytree(root / name, tmp_path / "clone" / name)
    shutil.copy(root / "settings.ini", tmp_path / "clone")
    VALID.to_parquet(tmp_path / "t.parquet")

    def run(program, *arguments, status=0):
        done = subprocess.run([bin_ / program, *map(str, arguments)], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    run("pip", "install", "--no-compile", tmp_path / "clone/slim")
    run("pip", "check")
    run("python", "-c", "from fastai_lp import Classifier, predict")
    assert not {"torch", "fastai", "transformers", "scipy", "scikit-learn", "matplotlib", "openpyxl"} & {
        each["name"] for each in json.loads(run("pip", "list", "--format", "json", "--disable-pip-version-check"))
    }
    for name in ("static", "onnx"):
        run("fastai-lp", "predict", exports / name, "t.parquet", "--precision", 0.8, "--out", f"{name}/")
        assert "The model is right on" in run(
            "fastai-lp", "evaluate", exports / name, "t.parquet", "--out", f"{name}-scores"
        )
    with subprocess.Popen(
        [bin_ / "fastai-lp", "serve", exports / "static", "--port", "0"], stderr=subprocess.PIPE
    ) as server:
        first_line = server.stderr.readline()
        server.terminate()
    assert first_line.startswith(b"Serving at")
    for command in (["train", "t.parquet", "--out", "m"], ["predict", exports / "model", "t.parquet"]):
        assert "run: pip install ." in run("fastai-lp", *command, status=2)
    static = exports / "static"
    assert "slim[workbooks]" in run("fastai-lp", "predict", static, "t.parquet", "--out", "o.xlsx", status=2)
    for command in ("drift", "count"):
        assert "slim[drift]" in run("fastai-lp", command, static, "t.parquet", status=2)
    shutil.rmtree(tmp_path / "env")


def test_predict_starts_without_the_slow_libraries(exports):
    code = "import sys; from fastai_lp.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, "predict", exports / "static", "-"]
    words = subprocess.run(command, input="text\napple\n", capture_output=True, text=True, check=True).stdout.split()
    assert words[1].startswith("apple,fruit") and not {"scipy", "sklearn", "torch", "onnxruntime"} & set(words)
