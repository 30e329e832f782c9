"""Every notebook runs, with the examples in it. This is what nbdev-test does, but with the libraries imported once.

FASTAI_LP_MANUAL names another checkout, whose front page and tutorials then run on this one's code.
"""

import sys

import pytest
from helpers import MANUAL, PROJECT, notebooks
from nbdev import test as nbdev

SLOW = (  # whole fits of real models, and their exports
    *("index.", "tutorials/", "training.", "suggestions.", "lm.", "compare/baseline."),
    *("export/onnx.", "export/transformers.", "runtime/onnx."),
)


def pages():
    for name in notebooks():
        if MANUAL == PROJECT or name.startswith(("index.", "tutorials/")):  # the others hold or read its own code
            yield pytest.param(name, marks=[pytest.mark.slow] if name.startswith(SLOW) else [])


@pytest.fixture(scope="module")
def shared_cache(build_once):
    return build_once("notebooks-cache", lambda folder: None)


@pytest.mark.parametrize("name", list(pages()))
def test_notebook(name, shared_cache, monkeypatch):
    monkeypatch.setenv("FASTAI_LP_CACHE", str(shared_cache))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    passed, _ = nbdev.test_nb(MANUAL / "nbs" / name, skip_flags=["notest"])
    assert passed
