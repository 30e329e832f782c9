import importlib
import inspect
import io
import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from helpers import make_table, make_valid

from fastai_lp.cli import _COMMANDS, _parser, main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("train.csv", index=False)
    make_valid().assign(code="007", note="NA").to_csv("new.csv", index=False)
    make_table(labeled=1).to_csv("one_class.csv", index=False)
    make_table()[:0].to_csv("header.csv", index=False)


def train(tiny, *more):
    return main(["train", "train.csv", "--out", "model", "--model", tiny(), "--max-steps", "16", "--no-check", *more])


def in_new_process(code, **env):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | env)


@pytest.mark.parametrize("method", ["supervised", "pi", "te", "ulmfit", "mean-teacher", "vat"])
def test_train_then_predict(tiny, tmp_path, capsys, method):
    assert train(tiny, "--method", method, "--valid", "new.csv") == 0
    out, err = capsys.readouterr()
    assert out == "" and "left" in err and "of 78 unlabeled rows" in err
    report = json.loads((tmp_path / "model/report.json").read_text())["provenance"]
    assert report["recipe"]["name"] == method and report["steps"] == 16
    assert (report["unlabeled_used"] > 0) == (method not in ("supervised", "ulmfit"))
    assert main(["predict", "model", "new.csv"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str, keep_default_na=False)
    assert list(found) == ["text", "label", "code", "note", "prediction", "confidence"]
    assert found.text.tolist() == make_valid().text.tolist() and {*found.code, *found.note} == {"007", "NA"}
    assert (found.prediction == found.label).mean() == pytest.approx(report["validation"]["accuracy"])


def test_the_paper_preset(tiny, tmp_path):
    assert train(tiny, "--method", "pi", "--preset", "paper") == 0
    run = json.loads((tmp_path / "model/classifier.json").read_text())["provenance"]
    assert run["batch"] == {"labeled": 4, "unlabeled": 12} and run["recipe"]["accumulate"] == 4
    assert set(run["recipe"]["callbacks"]) == {
        "LayerParti(n_frozen=1, noise=0.5, dropout=0.1, unfreeze_at=0.8, unfreeze_over=0)",
        "PiModel(weight=10, temperature=1.0, pseudo_labels=False)",
        "ConsistencyRamp(start=0, up=0.25, down=0.15)",
        "TriangularSchedule(warmup=0.1, ratio=inf)",
        "GradientClip(max_norm=0.4, norm_type=2.0)",
    }


@pytest.mark.slow
def test_a_model_loads_in_a_new_process_that_has_no_network(tiny, tmp_path):
    train(tiny)
    main(["predict", "model", "new.csv", "--out", "here.csv"])
    code = """
import os, sys
sys.addaudithook(lambda event, _: os._exit(9) if event in ("socket.connect", "socket.getaddrinfo") else None)
from fastai_lp.cli import main
sys.exit(main(["predict", "model", "new.csv"]))
"""
    result = in_new_process(code, HF_HOME=str(tmp_path / "empty"))
    assert (result.returncode, result.stdout) == (0, (tmp_path / "here.csv").read_text())


@pytest.mark.slow
def test_an_exported_model_is_served_without_torch(tiny):
    train(tiny)
    assert main(["export", "model", "--onnx", "--int8"]) == 0
    code = """
import sys
sys.modules.update(torch=None, fastai=None, transformers=None)
from fastai_lp.cli import main
sys.exit(main(["predict", "model/onnx-int8", "new.csv"]))
"""
    result = in_new_process(code)
    assert result.returncode == 0 and len(pd.read_csv(io.StringIO(result.stdout))) == 30


@pytest.mark.parametrize("command", _COMMANDS)
def test_each_parameter_has_a_flag_with_help(command):
    module, _, name = _COMMANDS[command][0].rpartition(".")
    parameters = inspect.signature(getattr(importlib.import_module(f"fastai_lp.{module}"), name)).parameters
    parser = _parser()._actions[-1].choices[command]
    helps = {flag.dest: flag.help for flag in parser._actions[1:]}
    assert set(helps) - {"onnx", "transformers", "texts"} == set(parameters) - {"wait"}
    assert all(text.partition("(default")[0].strip() for text in helps.values()) and parser.format_help()


def test_help_and_a_wrong_file_name_import_nothing_heavy():
    code = """
import sys
sys.modules.update(torch=None, pandas=None, numpy=None)
from fastai_lp.cli import main
assert main(["train", "missing.csv", "--out", "x"]) == 2
main(["--help"])
"""
    result = in_new_process(code)
    assert result.returncode == 0 and "compare" in result.stdout


def test_predict_streams_and_a_late_error_leaves_no_half_file(tiny, tmp_path):
    train(tiny)
    rows = "".join(f"iron,{i}\n" for i in range(9000))
    (tmp_path / "long.csv").write_text(f"text,n\n{rows}")
    assert main(["predict", "model", "long.csv", "--out", "out.csv"]) == 0
    (tmp_path / "long.csv").write_text(f"text,n\n{rows}too,many,cells\n")
    assert main(["predict", "model", "long.csv", "--out", "out.csv"]) == 2
    assert pd.read_csv("out.csv").n.tolist() == list(range(9000))


def test_predict_takes_lines_and_other_columns_and_overwrites_only_if_asked(tiny, tmp_path, capsys):
    train(tiny)
    (tmp_path / "lines.txt").write_text("iron, zinc and the tin\n\n=sea\n")
    (tmp_path / "other.csv").write_text("Export\nid;Message\n007;iron\n;\n1.50;sea\n;\n")
    capsys.readouterr()
    assert main(["predict", "model", "lines.txt", "--escape-formulas"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out), keep_default_na=False)
    assert found.text.tolist() == ["iron, zinc and the tin", "", "'=sea"]
    assert main(["predict", "model", "other.csv", "--out", "found.xlsx"]) == 0
    assert (
        main(["predict", "model", "found.xlsx"]) == main(["predict", "model", "found.xlsx", "--out", "found.xlsx"]) == 2
    )
    assert main(["predict", "model", "found.xlsx", "--out", "found.xlsx", "--overwrite"]) == 0
    found = pd.read_excel("found.xlsx", dtype=str, keep_default_na=False)
    assert list(found) == ["id", "Message", "prediction", "confidence"] and found.id.tolist() == ["007", "", "1.50"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train missing.csv --out m", "missing.csv does not exist"),
        ("train train.csv --out m --text-col body", "no column 'body'"),
        ("train header.csv --out m", "no rows"),
        ("train one_class.csv --out m", "at least two classes"),
        ("train train.csv --out m --model ./no/such/model", "Can't load the model"),
        ("train train.csv --out m --method magic", "choose from 'supervised', 'pi', 'te'"),
        ("train train.csv --out m --preset fast", "no preset 'fast'"),
        ("train train.csv --out m --epochs 0", "epochs is 0"),
        ("train train.csv --out m --max-steps -3", "max_steps is -3"),
        ("train train.csv --out new.csv", "is a file"),
        ("train train.csv --out .", "holds other files"),
        ("train train.csv", "--out"),
        ("predict . new.csv", "not a saved classifier"),
        ("train train.csv --out m --classes a,b --classes=None", "--classes is given twice"),
        ("predict . new.csv --out new.csv", "is an input file"),
        ("compare train.csv --out m --labels 500 --model {tiny}", "numbers from 3 to 12"),
        ("compare train.csv --out m --split-levels 9 --model {tiny}", "has 3 layers"),
        ("pretrain header.csv --out m", "has only"),
        ("pretrain train.csv --out m --arch big", "no architecture 'big'"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2_before_any_training(tiny, tmp_path, capsys, command, cause):
    arguments = command.format(tiny=tiny()).split()
    capsys.readouterr()
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert out == "" and cause in err.splitlines()[-1] and "Training" not in err
    assert not (tmp_path / "m").exists()
