import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fastai.callback.core import Callback

from fastai_lp.callback.inspection import dropout_sites

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
FIXTURES, CASES = Path(__file__).parent / "fixtures", Path(__file__).parent / "cases"
PROJECT = Path(__file__).resolve().parent.parent
MANUAL = Path(
    os.environ.get("FASTAI_LP_MANUAL", PROJECT)
).resolve()  # a release's checkout, to run its pages on this code
TOPICS = {
    "fruit": ["apple", "pear", "plum", "grape"],
    "metal": ["iron", "zinc", "copper", "tin"],
    "water": ["lake", "river", "sea", "pond"],
}
FILLER = ["the", "a", "of", "some", "and", "very"]
WORDS = [*FILLER, *(word for words in TOPICS.values() for word in words)]
FAMILIES = ["bert", "distilbert", "roberta", "mpnet", "gpt2", "lstm"]


def notebooks():
    """The paths of the manual's pages, within nbs/."""
    files = (file.relative_to(MANUAL / "nbs") for file in MANUAL.glob("nbs/**/*.ipynb"))
    return sorted(file.as_posix() for file in files if ".ipynb_checkpoints" not in file.parts)


def make_table(n=90, labeled=12, seed=0):
    """Texts on three topics in turn; only the first `labeled` rows have a label."""
    rng = np.random.default_rng(seed)
    labels = [list(TOPICS)[i % 3] for i in range(n)]
    texts = [
        " ".join(rng.permutation([*rng.choice(TOPICS[label], 3), *rng.choice(FILLER, rng.integers(6))]))
        for label in labels
    ]
    return pd.DataFrame({"text": texts, "label": labels[:labeled] + [None] * (n - labeled)})


def make_buried(n=120, labeled=45, seed=0, others=FILLER):
    """Long texts with no punctuation, each of which has the five words of its `passage` far from both ends."""
    rng, df = np.random.default_rng(seed), make_table(n, labeled, seed)
    told = [" ".join(rng.choice([*TOPICS.values()][row % 3], 5)) for row in range(n)]
    texts = [" ".join(np.insert(rng.choice(others, 400).astype(object), rng.integers(150, 250), each)) for each in told]
    return df.assign(text=texts, passage=told)


def make_valid(n=30):
    return make_table(n, n, seed=1)


def make_pairs(n=200, seed=0):
    """Five candidates for each query; the one about water is relevant."""
    rng = np.random.default_rng(seed)
    queries = np.repeat([" ".join(rng.choice(FILLER, 6)) for _ in range(n // 5)], 5)
    relevant = np.arange(n) % 5 == 0
    answers = [" ".join(rng.choice(TOPICS["water" if yes else "metal"], 3)) for yes in relevant]
    return pd.DataFrame({"text": queries, "answer": answers, "label": relevant.astype(int)})


def listed(df):
    return list(df.itertuples(index=False, name=None))


def spy_on(monkeypatch, owner, name):
    """A list that gets the arguments and the result of each call of `owner.name`."""
    calls, function = [], getattr(owner, name)

    def spy(*args, **kwargs):
        calls.append((*args, result := function(*args, **kwargs)))
        return result

    monkeypatch.setattr(owner, name, spy)
    return calls


def weights(learn, groups=slice(None)):
    return torch.cat([p.detach().flatten() for group in learn.splitter(learn.model)[groups] for p in group])


def rates(modules):
    return [getattr(owner, name) for owner, name in dropout_sites(modules)]


def watch(event, read, order=70):
    """A callback whose `seen` lists `read(learn)` at each `event` of training."""
    cb = Callback(**{event: lambda self: self.seen.append(read(self.learn))})
    cb.seen, cb.order, cb.run_valid = [], order, False
    return cb


def make_tagged(n=90, labeled=40, seed=0):
    """Texts on any number of the three topics, whose labels are joined by a bar."""
    rng = np.random.default_rng(seed)
    topics = [[topic for topic in TOPICS if rng.random() < 0.45] for _ in range(n)]
    words = [
        [*rng.choice(FILLER, 2), *(word for topic in row for word in rng.choice(TOPICS[topic], 2))] for row in topics
    ]
    labels = ["|".join(row) or "none" for row in topics[:labeled]] + [None] * (n - labeled)
    return pd.DataFrame({"text": [" ".join(rng.permutation(row)) for row in words], "label": labels})
