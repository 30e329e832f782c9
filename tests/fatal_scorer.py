"""For Ray's workers, which import it without torch."""

import os
from pathlib import Path

from fastai_lp.runtime.static import StaticScorer


class Fatal(StaticScorer):
    """Its process dies on one text, and it writes down each device that it is sent to."""

    def to(self, device):
        Path(self.log).write_text(str(device))

    def read(self, texts, pairs=None):
        if "fatal" in texts:
            os._exit(1)
        return super().read(texts)
