"""Every notebook runs, with the examples in it. This is what nbdev-test does, but with the libraries imported once."""

import sys
from pathlib import Path

import pytest
from nbdev import test as nbdev

NBS = Path(__file__).parent.parent / "nbs"


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize(
    "name",
    sorted(
        file.relative_to(NBS).as_posix() for file in NBS.glob("**/*.ipynb") if ".ipynb_checkpoints" not in file.parts
    ),
)
def test_notebook(name, shared_cache, monkeypatch):
    monkeypatch.setenv("FASTAI_LP_CACHE", str(shared_cache))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    passed, _ = nbdev.test_nb(NBS / name, skip_flags=["notest"])
    assert passed
