"""model2vec's classifier, on a static model that it distils from MiniLM. production.py runs this."""

import sys
import time
from pathlib import Path

import pandas as pd

base, task, folder, argument = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), sys.argv[4]

if task == "train":
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    if not base.exists():
        distill("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(base)
    labels, test = (pd.read_csv(folder / name, keep_default_na=False) for name in ("labels.csv", "test.csv"))
    texts, classes = labels.text.tolist(), labels.label.tolist()
    # Its own split fails where a class has a few labels, and its early stop comes after a few steps. So every label
    # trains, for at least 300 steps.
    model = StaticModelForClassification.from_pretrained(path=str(base))
    epochs = 300 * 32 // max(32, len(texts))
    length = {"batch_size": 32, "min_epochs": epochs, "max_epochs": epochs, "early_stopping_patience": None}
    model.fit(texts, classes, X_val=texts, y_val=classes, random_seed=int(argument), **length)
    test.assign(prediction=model.predict(test.text.tolist())).to_csv(folder / "model2vec.csv", index=False)
    model.to_pipeline().save_pretrained(str(folder / "model2vec"))
    print("trained")
else:
    from model2vec.inference import StaticModelPipeline

    pipeline = StaticModelPipeline.from_pretrained(str(folder / "model2vec"))
    started = time.perf_counter()
    with (folder / "timed.csv").open("w") as out:
        for i, chunk in enumerate(pd.read_csv(argument, chunksize=100_000, keep_default_na=False)):
            probs = pipeline.predict_proba(chunk.text.tolist())
            chunk.assign(prediction=probs.argmax(1), confidence=probs.max(1).round(4)).to_csv(
                out, index=False, header=not i
            )
    print(time.perf_counter() - started)
