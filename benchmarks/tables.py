"""The docs' tables, from the files in results/."""

from pathlib import Path

import pandas as pd
from IPython.display import Markdown

RESULTS = Path(__file__).parent / "results"
NAMES = {
    "trec6": "TREC-6",
    "ag_news": "AG News",
    "dbpedia14": "DBpedia",
    "banking77": "Banking77",
    "imdb": "IMDB",
    "yelp_polarity": "Yelp polarity",
    "tweet_sentiment": "tweet sentiment",
    "nlbse_issues": "NLBSE issues",
    "sms_spam": "SMS spam",
    "waimai_zh": "Waimai (Chinese)",
}
PAPER = {  # Table 2 of Li and Sethy: supervised, Π-model, temporal ensembling
    ("trec6", 60): (44.6, 65.4, 67.8),
    ("trec6", 400): (81.8, 85.8, 86.0),
    ("trec6", 5452): (95.8, 97.2, 96.4),
    ("imdb", 100): (64.7, 69.3, 75.9),
    ("imdb", 500): (81.5, 83.2, 85.1),
}
THREE = ("supervised", "pi", "te")


def read(file: str, *experiments: str) -> pd.DataFrame:
    rows = pd.read_csv(RESULTS / f"{file}.csv")
    return rows[rows.experiment.isin(experiments)] if experiments else rows


def markdown(table: pd.DataFrame) -> Markdown:
    lines = [table.columns, ["---"] * table.shape[1], *table.replace(NAMES).to_numpy()]
    return Markdown("\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines))


def _columns(rows: pd.DataFrame, formats: dict[str, str]) -> Markdown:
    """A column for each heading, filled in by its format string. A cell with a missing value is empty."""
    cells = [[text.format(**row) for text in formats.values()] for row in rows.to_dict("records")]
    return markdown(pd.DataFrame(cells, columns=list(formats)).replace(r".*\bnan\b.*", "", regex=True))


def _over_seeds(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """A row for each method and value of `keys`, with the mean accuracy and each seed's."""
    groups = rows.groupby([*keys, "method"], sort=False)
    each = groups.accuracy.agg(lambda values: ", ".join(f"{100 * value:.1f}" for value in values))
    summary = groups.first().assign(mean=100 * groups.accuracy.mean(), each=each, seeds=groups.size())
    return summary.assign(**groups[list(rows.filter(regex="seconds|peak_gb"))].max()).reset_index()


def _commands(dataset: str) -> pd.DataFrame:
    return read("commands", dataset).assign(dataset=dataset)


def hardware_note(file: str, *experiments: str) -> Markdown:
    return Markdown(f"Measured on {'; and on '.join(read(file, *experiments).hardware.unique())}.")


def main_job() -> Markdown:
    rows = pd.concat([_commands("trec6"), read("accuracy", "controls"), _commands("imdb")])
    formats = {
        "data": "{dataset}",
        "method": "`{method}`",
        "accuracy, %": "**{mean:.1f}**",
        "each seed": "{each}",
        "unlabeled rows used": "{unlabeled_used:,.0f}",
        "`train`, s": "{train_seconds:.0f}",
        "`predict`, s": "{predict_seconds:.0f}",
        "peak GB": "{peak_gb:.1f}",
    }
    return _columns(_over_seeds(rows, "dataset"), formats)


def table2() -> Markdown:
    rows = pd.concat([_commands("trec6"), read("accuracy", "trec6", "imdb")])
    found = _over_seeds(rows, "dataset", "labels").set_index(["dataset", "labels", "method"])
    table = []
    for (dataset, labels), published in PAPER.items():
        ours = [found.loc[dataset, labels, method] for method in THREE]
        cells = [f"**{run['mean']:.1f}** ({figure})" for run, figure in zip(ours, published, strict=True)]
        table.append([dataset, f"{labels:,}", *cells, ours[0].seeds])
    return markdown(pd.DataFrame(table, columns=["data", "labels", *(f"`{method}`" for method in THREE), "seeds"]))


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
    return _columns(rows.assign(stages=rows.stages.str.replace("+", ", ")), formats)


def partition() -> Markdown:
    default = _commands("trec6").query("method == 'te'").assign(method="1 frozen, late unfreezing (the default)")
    rows = _over_seeds(pd.concat([default, read("accuracy", "partition")]))
    return _columns(rows, {"`te` with": "{method}", "accuracy, %": "**{mean:.1f}**", "each seed": "{each}"})


def pretraining() -> Markdown:
    perplexity = "{perplexity_before:,.0f} → {perplexity_after:,.0f}"
    formats = {"model": "`{experiment}`", "tokens read": "{tokens:,}", "perplexity": perplexity}
    return _columns(read("pretraining"), formats)


def wikiqa() -> Markdown:
    formats = {
        "model": "{model}",
        "labels": "{labels:,.0f}",
        "method": "`{method}`",
        "F1": "**{f1:.3f}**",
        "average precision": "{average_precision:.3f}",
        "steps": "{steps:,.0f}",
        "tokens at most": "{max_len:.0f}",
    }
    return _columns(read("accuracy", "wikiqa"), formats)


def training_speed() -> Markdown:
    formats = {
        "data": "{dataset}",
        "method": "`{method}`",
        "dropout in U": "{dropout:g}",
        "version": "{version}",
        "rows/s": "{rows_per_s:.1f}",
        "against plain": "{ratio:.2f}×",
        "share of the multiply rate": "{matmul_share:.0%} of {matmul_gflops:.0f} GFLOPS",
        "peak GB": "{peak_gb:.1f}",
    }
    return _columns(read("speed", "training"), formats)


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
    return _columns(read("speed", "prediction"), formats)


def timing() -> Markdown:
    rows = read("timing")
    released = rows[rows.run.str.startswith("release")].set_index("experiment").seconds
    formats = {
        "data": "{experiment}",
        "run": "{run}",
        "seconds": "{seconds:.0f}",
        "against release 0.1": "{share:.2f}×",
        "of which the check, s": "{check_seconds:.0f}",
        "peak GB": "{peak_gb:.1f}",
    }
    return _columns(rows.assign(share=rows.seconds / rows.experiment.map(released)), formats)


def scale() -> Markdown:
    formats = {
        "unlabeled rows": "{unlabeled_rows:,.0f}",
        "loading, s": "{load_seconds:.1f}",
        "loading, GB": "{load_gb:.2f}",
        "a step, ms": "{step_ms:.0f}",
        "peak GB": "{peak_gb:.1f}",
    }
    return _columns(read("speed", "scale"), formats)


def startup() -> Markdown:
    return _columns(read("speed", "startup"), {"command": "`fastai-lp {command}`", "seconds": "{seconds:.2f}"})
