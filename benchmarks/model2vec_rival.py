"""model2vec's classifier, on a static model that it distils from MiniLM. production.py runs this.

train BASE TABLE OUT   choose its settings on the rows of TABLE that are `held`, and save the best model
predict MODEL FILE OUT LIBRARY   add its answers to a table, which pandas or pyarrow reads and writes
"""

import itertools
import json
import math
import sys
from pathlib import Path
from typing import Any

RATES, WEIGHTED = (1e-3, 1e-2), (True, False)  # the first of each is its default
PASSES, FEWEST_STEPS, STEPS_TO_A_CHECK, PATIENCE = 8, 400, 25, 4
CHUNK = 2**14


def train(base: str, table: str, out: str) -> None:
    import pandas as pd
    from model2vec import StaticModel
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    if not Path(base).exists():
        distill("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(base)
    df = pd.read_parquet(table)
    rows, held = (df[df.held == is_held].to_dict("list") for is_held in (False, True))
    batch, best = 32 if len(rows["text"]) < 1000 else 128, dict[str, Any](score=-1)
    epochs = max(PASSES, math.ceil(FEWEST_STEPS / math.ceil(len(rows["text"]) / batch)))
    length = {"max_epochs": epochs, "validation_steps": STEPS_TO_A_CHECK, "early_stopping_patience": PATIENCE}
    for rate, weighted in itertools.product(RATES, WEIGHTED):
        static = StaticModel.from_pretrained(base)
        static.weights = static.weights if weighted else None  # by rarity, which mutes words such as "who"
        model = StaticModelForClassification.from_static_model(model=static)
        model.fit(rows["text"], rows["label"], rate, batch, X_val=held["text"], y_val=held["label"], **length)
        if (score := (model.predict(held["text"]) == held["label"]).mean()) > best["score"]:
            best = {"score": score, "rate": rate, "weighted": weighted}
            model.to_pipeline().save_pretrained(out)
    print(json.dumps(best))


def predict(model: str, file: str, out: str, library: str) -> None:
    from model2vec.inference import StaticModelPipeline

    pipeline = StaticModelPipeline.from_pretrained(model)

    def answers(texts: list[str]) -> dict[str, Any]:
        probs = pipeline.predict_proba(texts)
        return {"prediction": pipeline.classes_[probs.argmax(1)], "confidence": probs.max(1).round(4)}

    if library == "pandas":
        import pandas as pd

        with Path(out).open("w") as sink:
            for i, chunk in enumerate(pd.read_csv(file, chunksize=CHUNK, keep_default_na=False)):
                chunk.assign(**answers(chunk.text.tolist())).to_csv(sink, index=False, header=not i)
        return
    import pyarrow as pa
    from pyarrow import csv, parquet

    if file.endswith(".csv"):
        batches, writer = csv.open_csv(file, parse_options=csv.ParseOptions(newlines_in_values=True)), csv.CSVWriter
    else:
        batches, writer = parquet.ParquetFile(file).iter_batches(CHUNK), parquet.ParquetWriter
    tables = (pa.table({n: b[n] for n in b.schema.names} | answers(b["text"].to_pylist())) for b in batches)
    with writer(out, (first := next(tables)).schema) as sink:
        for table in itertools.chain([first], tables):
            sink.write_table(table)


if __name__ == "__main__":
    task: Any = {"train": train, "predict": predict}[sys.argv[1]]
    task(*sys.argv[2:])
