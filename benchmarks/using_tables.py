"""The docs' tables on using a model and on labeling, from results/using.csv and results/labeling.csv."""

import pandas as pd
from IPython.display import Markdown
from tables import NAMES, columns, markdown, percent, read

UNEVEN = ("tweet_sentiment", "sms_spam")


def _rows(file: str, kind: str) -> pd.DataFrame:
    rows = read(file).query("experiment.str.startswith(@kind)")
    return rows.sort_values("dataset", key=lambda names: names.map({n: i for i, n in enumerate(NAMES)}), kind="stable")


def several() -> Markdown:
    rows = _rows("using", "several")
    table = percent(rows.pivot_table("micro_f1", ["dataset", "labels"], "method", sort=False))
    seeds = rows.groupby(["dataset", "labels"]).seed.nunique().rename("seeds")
    return markdown(table.join(seeds).reset_index().astype({"labels": int}).rename(columns={"dataset": "data"}))


def unknown() -> Markdown:
    formats = {"real rows kept": "{kept:.1%}", "unknown ones declined": "{declined:.1%}", "AUROC": "{auroc:.3f}"}
    return columns(read("using", "unknown"), {"the unknown texts": "{case}", **formats})


def intervals() -> Markdown:
    formats = {"classes": "{classes:.0f}", "test rows": "{rows:.0f}"}
    for name, figure in (("accuracy", "accuracy"), ("macro-F1", "macro_f1")):
        formats[f"{name}: held, width"] = f"{{{figure}_held:.1%}}, {{{figure}_width:.1%}}"
    return columns(_rows("figures", "intervals"), {"data": "{dataset}", **formats})


def declining() -> Markdown:
    formats = {"the teacher declines": "{teacher:.1%}", "the static model": "{static:.1%}"}
    formats["…of those that the teacher does"] = "{of_teachers:.0%}"
    return columns(_rows("figures", "declining"), {"model": "{dataset}", "texts": "{texts}", **formats})


def explanations() -> Markdown:
    formats = {"rows": "{rows:.0f}", "without the named words": "{named:.3f}", "without random ones": "{random:.3f}"}
    rows = read("using", "explanations")
    return columns(
        rows.assign(ratio=rows.named / rows.random), {"data": "{dataset}", **formats, "ratio": "{ratio:.1f}×"}
    )


def exports() -> Markdown:
    formats = {"data": "{dataset}", "rows": "{rows:.0f}", "the pipeline agrees with `predict` on": "{agreement:.1%}"}
    return columns(read("using", "exports"), formats)


def names() -> Markdown:
    rows = _rows("labeling", "names")
    accuracy, f1 = (
        percent(rows.pivot_table(name, "dataset", "method", sort=False)) for name in ("accuracy", "macro_f1")
    )
    uneven = accuracy.index.isin(UNEVEN)
    accuracy[uneven] += " (" + f1[uneven] + ")"
    return markdown(accuracy.rename_axis("data").reset_index().rename(columns={"quick": "`quick --classes`"}))


def simulated() -> Markdown:
    rows = _rows("labeling", "simulated")
    rows = rows.assign(score=rows.macro_f1.where(rows.dataset == "sms_spam", rows.accuracy))
    table = percent(rows.pivot_table("score", ["dataset", "method"], "share", sort=False))
    return markdown(table.rename(columns="at {:.0%}".format).rename_axis(["data", "labeling"]).reset_index())


def page() -> Markdown:
    formats = {"key presses": "{presses:.0f}", "median, ms": "{median_ms:.0f}", "95th percentile, ms": "{p95_ms:.0f}"}
    rows = read("labeling", "page")
    table = columns(rows, {"the next text": "{case}", **formats}).data
    return Markdown(f"{table}\n\nThe first text shows {rows.first_seconds.iloc[0]:.1f} s after the command.")
