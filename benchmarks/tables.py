"""The docs' tables, from the files in results/."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import Markdown

from fastai_lp.report.comparison import plot_comparison

RESULTS = Path(__file__).parent / "results"
NAMES = {
    "trec6": "TREC-6",
    "ag_news": "AG News",
    "dbpedia14": "DBpedia",
    "banking77": "Banking77",
    "banking10": "Banking77, ten classes",
    "imdb": "IMDB",
    "yelp_polarity": "Yelp polarity",
    "tweet_sentiment": "tweet sentiment",
    "nlbse_issues": "NLBSE issues",
    "sms_spam": "SMS spam",
    "waimai_zh": "Waimai (Chinese)",
    "crowd_news": "crowd news",
    "wikiqa": "WikiQA",
    "nlupp_banking": "NLU++ banking",
    "goemotions": "GoEmotions",
}
PAPER = {  # Table 2 of Li and Sethy, by the experiment and the method that stand beside it
    ("paper", "trec6", "supervised, 12 steps"): 44.6,
    ("paper", "trec6", "pi"): 65.4,
    ("paper", "trec6", "te"): 67.8,
    ("all_labels", "trec6", "te"): "96.4; Π 97.2",
    ("imdb_500", "imdb", "te"): 85.1,
}
PARTS = {  # the part of the papers' table that each kind of experiment goes in, in the order of its rows
    "paper": 0,
    **dict.fromkeys(["methods", "control", "float32", "others", "vat"], 1),
    "all_labels": 2,
    "imdb_500": 3,
    "wikiqa": 4,
}


def read(file: str, *experiments: str) -> pd.DataFrame:
    rows = pd.read_csv(RESULTS / f"{file}.csv")
    return rows[rows.experiment.isin(experiments)] if experiments else rows


def markdown(table: pd.DataFrame) -> Markdown:
    lines = [table.columns, ["---"] * table.shape[1], *table.replace(NAMES).to_numpy()]
    return Markdown("\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines))


def columns(rows: pd.DataFrame, formats: dict[str, str]) -> Markdown:
    """A column for each heading, filled in by its format string. A cell with a missing value is empty."""
    cells = [[text.format(**row) for text in formats.values()] for row in rows.to_dict("records")]
    return markdown(pd.DataFrame(cells, columns=list(formats)).replace(r".*\bnan\b.*", "", regex=True))


def percent(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda share: "" if pd.isna(share) else f"{100 * share:.1f}")


def _over_seeds(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """A row for each method and value of `keys`, with the mean accuracy and each seed's."""
    groups = rows.groupby([*keys, "method"], sort=False)
    each = groups.accuracy.agg(lambda values: ", ".join(f"{100 * value:.1f}" for value in values))
    summary = groups.first().assign(mean=100 * groups.accuracy.mean(), each=each, seeds=groups.size())
    return summary.reset_index()


def hardware_note(file: str, *experiments: str) -> Markdown:
    return Markdown(f"Measured on {'; and on '.join(read(file, *experiments).hardware.unique())}.")


def _signed(points: float) -> str:
    return f"{points:+.1f}".replace("-", "−")


def _gain(runs: pd.DataFrame, baseline: pd.Series) -> str:
    """Paired by seed. Its standard error is over the seeds; for one seed, it comes from a 95% `margin`, if any."""
    gains = (runs.set_index("seed").score - baseline).dropna()
    error = gains.sem() if len(gains) > 1 else 100 * runs.margin.mean() / 1.96
    return "" if gains.empty else _signed(gains.mean()) + (f" ± {error:.1f}" if pd.notna(error) else "")


def papers() -> Markdown:
    """A row for each model, data set and method. A gain pairs its runs with those of `supervised` on the same seeds."""
    rows = read("accuracy").query("experiment != 'lstm'")
    kinds = rows.experiment.str.partition("-")[0]
    rows = rows.assign(
        score=100 * rows.f1.where(rows.dataset == "wikiqa", rows.accuracy),
        part=kinds.map(PARTS),
        place=rows.dataset.map(list(NAMES).index),
        order=kinds.map(list(PARTS).index),
    )
    lines = []
    for _, block in rows.sort_values("order", kind="stable").groupby(["part", "place"]):
        baseline = block.query("method == 'supervised'").set_index("seed").score
        for i, (method, runs) in enumerate(block.groupby("method", sort=False)):
            first = runs.iloc[0]
            line = {
                "model": first.model * (not i),
                "data, labels": f"{NAMES[first.dataset]}, {first.labels:,.0f}" * (not i),
                "method": f"`{method}`",
                "seeds": len(runs),
                "score": f"{runs.score.mean():.1f}",
                "gain": _gain(runs, baseline) * (method != "supervised"),
                "the paper": PAPER.get((first.experiment, first.dataset, method), ""),
                "unlabeled rows": f"{first.unlabeled_used + first.unlabeled_read_by_lm:,.0f}",
            }
            lines.append(line)
    return markdown(pd.DataFrame(lines))


def mean_gains() -> Markdown:
    """Over the three sets, with the standard error that their paired ones give."""
    rows = read("accuracy").query("experiment.str.match('methods|control')")
    scores = 100 * rows.pivot_table("accuracy", ["dataset", "seed"], "method")

    def gain(method: str, baseline: str) -> str:
        by_set = (scores[method] - scores[baseline]).groupby("dataset")
        return f"{_signed(by_set.mean().mean())} ± {(by_set.sem() ** 2).sum() ** 0.5 / by_set.ngroups:.1f}"

    return Markdown(
        f"On all-MiniLM-L6-v2, the mean gain over the three sets is {gain('te', 'supervised')} points for `te`, "
        f"and {gain('pi', 'supervised')} for `pi` ({gain('pi', 'pi, w = 0')} over its control)."
    )


def _with_gains(rows: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """A row for each method, with its scores and its gain over `baseline` on the same seeds."""
    rows = rows.assign(score=100 * rows.accuracy, margin=float("nan"))
    control = rows[rows.method == baseline].set_index("seed").score
    gains = {method: _gain(runs, control) for method, runs in rows.groupby("method") if method != baseline}
    summary = _over_seeds(rows.sort_values("seed", kind="stable"))
    return summary.assign(gain=summary.method.map(gains).fillna(""))


def digits() -> Markdown:
    formats = {"callback": "{method}", "accuracy, %": "**{mean:.1f}**", "gain": "{gain}", "each draw": "{each}"}
    return columns(_with_gains(read("digits"), "no term"), formats)


def digits_speed() -> Markdown:
    times = read("digits_speed").pivot_table("step_ms", "method", "version").reset_index()
    ours = times["our callbacks"]
    rows = times.assign(over_fit=ours / times["plain fit"] - 1, over_loop=ours / times["plain loop"] - 1)
    formats = {"callback": "`{method}`"} | {f"{name}, ms": f"{{{name}:.1f}}" for name in ("plain loop", "plain fit")}
    formats |= {
        "ours, ms": "{our callbacks:.1f}",
        "over the fit": "{over_fit:+.0%}",
        "over the loop": "{over_loop:+.0%}",
    }
    return columns(rows, formats)


def equal_time() -> Markdown:
    blocks = []
    for _, runs in read("equal_time").groupby("dataset", sort=False):
        seconds = runs.groupby("method").training_seconds.mean()
        summary = _with_gains(runs, "supervised")
        used = summary.unlabeled_used + summary.unlabeled_read_by_lm
        blocks.append(summary.assign(seconds=summary.method.map(seconds), used=used))
    formats = {"data": "{dataset}", "method": "`{method}`", "accuracy, %": "**{mean:.1f}**", "gain": "{gain}"}
    formats |= {"each seed": "{each}", "steps": "{steps}", "unlabeled rows": "{used:,}", "seconds": "{seconds:.0f}"}
    return columns(pd.concat(blocks), formats)


def equal_time_plot() -> None:
    datasets = read("equal_time").query("method != 'supervised, short'").groupby("dataset", sort=False)
    _, axes = plt.subplots(1, datasets.ngroups, figsize=(7.5, 2.8), sharey=True, layout="constrained")
    for ax, (dataset, runs) in zip(axes, datasets, strict=True):
        plot_comparison(runs, ax=ax).set_title(NAMES[str(dataset)])


def stages(experiment: str) -> Markdown:
    formats = {
        "data": "{dataset}",
        "labels": "{labels:,.0f}",
        "method": "`{method}`",
        "accuracy, %": "**{mean:.1f}**",
        "stages": "{stages}",
        "perplexity in the second stage": "{lm_perplexity_before:,.1f} → {lm_perplexity_after:,.1f}",
    }
    rows = _over_seeds(read("accuracy", experiment), "dataset", "labels")
    return columns(rows.assign(stages=rows.stages.str.replace("+", ", ")), formats)


def pretraining() -> Markdown:
    perplexity = "{perplexity_before:,.0f} → {perplexity_after:,.0f}"
    formats = {"model": "`{experiment}`", "tokens read": "{tokens:,}", "perplexity": perplexity}
    return columns(read("pretraining"), formats)


def training_speed() -> Markdown:
    formats = {
        "data": "{dataset}",
        "method": "`{method}`",
        "version": "{version}",
        "rows/s": "{rows_per_s:.1f}",
        "against plain": "{ratio:.2f}×",
    }
    return columns(read("speed", "training"), formats)


def prediction_speed() -> Markdown:
    formats = {
        "data": "{dataset}",
        "encoder and layers": "{layers}",
        "version": "{version}",
        "type": "{precision}",
        "rows/s": "{rows_per_s:,.0f}",
        "against sentence-transformers": "{ratio:.2f}×",
        "accuracy": "{accuracy:.1%}",
    }
    return columns(read("speed", "prediction"), formats)


def timing() -> Markdown:
    formats = {"data": "{experiment}", "run": "{run}", "seconds": "{seconds:.0f}"}
    return columns(read("timing"), formats | {"of which the check": "{check_seconds:.0f}", "peak GB": "{peak_gb:.1f}"})


def scale() -> Markdown:
    formats = {
        "unlabeled rows": "{unlabeled_rows:,.0f}",
        "loading, s": "{load_seconds:.1f}",
        "loading, GB": "{load_gb:.2f}",
        "a step, ms": "{step_ms:.0f}",
        "peak GB": "{peak_gb:.1f}",
    }
    return columns(read("speed", "scale"), formats)


def startup() -> Markdown:
    return columns(read("speed", "startup"), {"command": "`fastai-lp {command}`", "seconds": "{seconds:.2f}"})
