__version__ = "0.3.0"


def __getattr__(name: str) -> type:
    "`from fastai_lp import Classifier`, loaded only when asked for, so that the command starts at once."
    if name != "Classifier":
        raise AttributeError(f"module 'fastai_lp' has no attribute {name!r}")
    from fastai_lp.classifier import Classifier

    return Classifier
