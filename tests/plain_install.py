"""Run by scripts/test-install: fastai's own text classifier, and then the README's Python, in a user's install."""

import os
import pickle
import re
from pathlib import Path

os.environ["FASTAI_HOME"] = str(Path("fastai").absolute())

import pandas as pd
import torch
from fastai.text.all import AWD_LSTM, TextDataLoaders, defaults, get_language_model, text_classifier_learner

PROJECT = Path(__file__).parent.parent


def store_language_model():
    """Random weights, where fastai keeps the ones that it downloads. So no test depends on its host."""
    folder, words = Path("fastai/models/wt103-fwd"), [*defaults.text_spec_tok, "the"]
    folder.mkdir(parents=True)
    torch.save(get_language_model(AWD_LSTM, len(words)).state_dict(), folder / "lstm_fwd.pth")
    (folder / "itos_wt103.pkl").write_bytes(pickle.dumps(words))


def fastai_alone():
    df = pd.DataFrame({"text": ["the lake is cold", "the pear is ripe"] * 10, "label": ["water", "fruit"] * 10})
    learn = text_classifier_learner(TextDataLoaders.from_df(df, text_col="text", label_col="label", bs=4), AWD_LSTM)
    learn.fit_one_cycle(1)
    assert learn.predict("the lake")[0] in ("water", "fruit")


def readme():
    blocks = re.findall(r"```python\n(.*?)```", (PROJECT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        exec(block, names)
        learn = names["learn"]
        assert learn.fit_log.unlabeled_used > 0
        assert learn.predict("I was charged twice")[0] in set(names["sample_tickets"]().label)


if __name__ == "__main__":
    store_language_model()
    fastai_alone()
    readme()

    import fastai_lp

    assert not Path(fastai_lp.__file__).is_relative_to(PROJECT)
    print("The plain install works.")
