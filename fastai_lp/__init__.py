from typing import Any

from fastai_lp.compat import find_moved_classes

__version__ = "0.4.0"
find_moved_classes()


def __getattr__(name: str) -> Any:
    "`from fastai_lp import Classifier, predict`, loaded only when asked for, so that the command starts at once."
    if name not in ("Classifier", "predict"):
        raise AttributeError(f"module 'fastai_lp' has no attribute {name!r}")
    from fastai_lp.runtime import classifier, inference

    return classifier.Classifier if name == "Classifier" else inference.predict
