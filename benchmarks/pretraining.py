"""Pretrain the small models that accuracy.py needs on WikiText-2, into runs/."""

import pandas as pd
from common import RUNS, arguments, record

from fastai_lp.lm import pretrain

STEPS = {"awd-lstm-small": 800, "layerparti-retrieval": 150}
BLOCKS, BLOCK_TOKENS = 16, 72


def main() -> None:
    data, names = arguments(__doc__, STEPS)
    text, valid = (data / "wikitext" / f"{split}.txt.gz" for split in ("train", "valid"))
    for arch in names:
        steps = STEPS[arch]
        model = pretrain(text, RUNS / arch, arch=arch, valid=valid, max_steps=steps, bs=BLOCKS, max_len=BLOCK_TOKENS)
        before, after = model.perplexity
        row = {"tokens": steps * BLOCKS * BLOCK_TOKENS, "perplexity_before": before, "perplexity_after": after}
        record("pretraining", arch, pd.DataFrame([row]))


if __name__ == "__main__":
    main()
