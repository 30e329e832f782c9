"""The main job as a user runs it: `fastai-lp train`, then `fastai-lp predict`, timed from outside."""

import json
import tempfile
from pathlib import Path

import pandas as pd
from common import TEST_ROWS, arguments, read, record, timed

from fastai_lp.data.labels import draw_labeled

EXPERIMENTS = {  # labels, seeds, methods
    "trec6": (60, [0, 1, 2], ["te", "pi", "supervised"]),
    "imdb": (100, [0], ["te"]),
}


def run(data: Path, dataset: str, method: str, labels: int, seed: int, folder: Path) -> dict[str, object]:
    df = read(data, dataset, "train")[["text", "label"]]
    shown = draw_labeled(pd.factorize(df.label, sort=True)[0], labels, seed)  # the rows that compare would show
    df = df.assign(label=df.label.astype(str).where(shown))
    extra = data / dataset / "unlabeled.csv.gz"
    (df[shown] if extra.exists() else df).to_csv(folder / "train.csv", index=False)
    read(data, dataset, "test")[:TEST_ROWS].to_csv(folder / "test.csv", index=False)

    flags = ["--method", method, "--seed", seed, "--no-check", *(["--unlabeled", extra] if extra.exists() else [])]
    training = timed("train", folder / "train.csv", "--out", folder / "model", *flags)
    predicting = timed("predict", folder / "model", folder / "test.csv", "--out", folder / "found.csv")
    found = pd.read_csv(folder / "found.csv")
    report = json.loads((folder / "model" / "report.json").read_text())["provenance"]
    return {
        "method": method,
        "labels": labels,
        "seed": seed,
        "accuracy": (found.prediction == found.label).mean(),
        "train_seconds": round(training[0]),
        "predict_seconds": round(predicting[0]),
        "peak_gb": round(max(training[1], predicting[1]), 2),
        **{name: report[name] for name in ("steps", "unlabeled_rows", "unlabeled_used")},
    }


def main() -> None:
    data, names = arguments(__doc__, EXPERIMENTS)
    for name in names:
        labels, seeds, methods = EXPERIMENTS[name]
        rows = []
        for method in methods:
            for seed in seeds:
                with tempfile.TemporaryDirectory() as folder:
                    rows.append(run(data, name, method, labels, seed, Path(folder)))
                record("commands", name, pd.DataFrame(rows))


if __name__ == "__main__":
    main()
