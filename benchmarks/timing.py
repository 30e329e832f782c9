"""`fastai-lp train` as a user runs it, timed from outside. Run it on an idle machine."""

import json
import os
import tempfile
from pathlib import Path

import pandas as pd
from common import arguments, drawn, record, timed

DATASETS = ("ag_news", "imdb")
RUNS = {  # the flags, and whether the cache is that of the run before
    "auto": ([], False),
    "quick": (["--method", "quick"], False),
    "quick, from a warm cache": (["--method", "quick"], True),
}


def main() -> None:
    data, names = arguments(__doc__, DATASETS)
    for dataset in names:
        rows = []
        with tempfile.TemporaryDirectory() as name:
            folder, (df, shown) = Path(name), drawn(data, dataset, 0)
            df.assign(label=df.label.where(shown)).to_csv(folder / "train.csv", index=False)
            for number, (run, (flags, is_warm)) in enumerate(RUNS.items()):
                os.environ["FASTAI_LP_CACHE"] = str(folder / f"cache {number - is_warm}")
                out = folder / f"model {number}"
                seconds, peak = timed("train", folder / "train.csv", "--out", out, *flags)
                check = json.loads((out / "report.json").read_text())["provenance"].get("check", {})
                rows.append({"run": run, "seconds": seconds, "check_seconds": check.get("seconds"), "peak_gb": peak})
                record("timing", dataset, pd.DataFrame(rows))


if __name__ == "__main__":
    main()
