"""The docs' tables on wrong labels, hints, production and the second round."""

import pandas as pd
from IPython.display import Markdown
from tables import NAMES, columns, markdown, percent, read

NOISES = ["none", "random 10", "next 10", "random 30", "next 30"]


def _means(rows: pd.DataFrame, figure: str, index: list[str], by: str) -> pd.DataFrame:
    return percent(rows.pivot_table(figure, index, by, sort=False))


def _flat(table: pd.DataFrame) -> Markdown:
    return markdown(table.fillna("").reset_index().rename(columns={"dataset": "data", "noise": "wrong, %"}))


def long_texts() -> Markdown:
    runs = read("long_texts")
    scored, chosen = runs.dropna(subset="accuracy"), runs[runs.reading != "ends"].groupby("case", sort=False).passages
    table = pd.DataFrame({"passages chosen": chosen.agg(lambda draws: f"{draws.sum()} of {len(draws)} draws")})
    for reading, rows in scored.groupby("reading"):
        each = rows.groupby("case").accuracy.agg(lambda scores: ", ".join(f"{100 * one:.1f}" for one in scores))
        table[f"accuracy, {reading}"] = each
    cold = scored[scored.cold.astype(bool)].pivot_table("cpu_seconds", "case", "reading")
    table["CPU seconds: default, ends"] = cold.apply(lambda row: f"{row.default:.0f}, {row.ends:.0f}", axis=1)
    return _flat(table.rename_axis("dataset"))


def _beside(method: str) -> pd.DataFrame:
    """The runs on the tables with wrong labels that `method` was run on."""
    orders = {"dataset": list(NAMES), "noise": NOISES}
    rows = read("wrong_labels").sort_values(list(orders), key=lambda cells: cells.map(orders[cells.name].index))
    return rows.merge(rows[rows.method == method][["dataset", "noise", "seed"]])


def frozen() -> Markdown:
    rows = _beside("quick").query("method in ('quick', 'cleanlab')")
    figures = {"accuracy": "accuracy", "wrong_share": "share", "found": "found"}
    parts = [
        _means(rows, name, ["dataset", "noise"], "method").add_prefix(f"{title}: ") for name, title in figures.items()
    ]
    return _flat(pd.concat(parts, axis=1))


def fine_tuned() -> Markdown:
    rows, index = _beside("auto"), ["dataset", "noise"]
    table = _means(rows, "accuracy", index, "method")
    table["at its best epoch"] = _means(rows, "best_epoch", index, "method")["supervised"]
    return _flat(table[["auto", "supervised", "at its best epoch", "cleanlab"]])


def _by_data(*methods: str) -> pd.DataFrame:
    table = _beside(methods[-1]).pivot_table("accuracy", "dataset", "method", sort=False)[list(methods)]
    return percent(pd.concat([table, table.mean().to_frame("mean").T]).rename_axis("dataset"))


def terms() -> Markdown:
    return _flat(_by_data("supervised", "te", "pi").join(_by_data("auto", "auto, no term", "auto, no noise")))


def hints() -> Markdown:
    rows = read("hints").query("method == 'quick'")
    table, model, llm = (_means(rows, figure, ["dataset"], "arm") for figure in ("table", "model", "llm"))
    of_table = pd.DataFrame(
        {"the hints": llm["hint"], "our labels, no hint": table["no hint"], "our labels": table["hint"]}
    )
    return _flat(of_table.join(model.add_prefix("the model: ")))


def asking() -> Markdown:
    rows = read("asking").query("experiment != 'million'")
    rows = rows.assign(kept=rows.agreement >= rows.target, bargain_kept=rows.bargain_agreement >= rows.target)
    means = rows.groupby(["experiment", "target"], sort=False).mean(numeric_only=True).reset_index()
    means = means.assign(share=means.asked / means.rows, saved=1 - means.asked / means.bargain_asked)
    ours = {"data": "{experiment}", "rows": "{rows:,.0f}", "target": "{target}", "asked": "{asked:,.0f} ({share:.0%})"}
    ours |= {"agreement": "{agreement:.1%}", "promise kept": "{kept:.0%}"}
    theirs = {
        "BARGAIN asked": "{bargain_asked:,.0f}",
        "and kept": "{bargain_kept:.0%}",
        "we ask fewer by": "{saved:.0%}",
    }
    return columns(means, ours | theirs)


def static() -> Markdown:
    rows = read("production", "accuracy").groupby("dataset", sort=False).mean(numeric_only=True)
    formats = {"data": "{dataset}", "`auto`": "{teacher:.1%}", "static": "{static:.1%}"}
    return columns(rows.reset_index(), formats | {"agreement": "{agreement:.1%}", "MB": "{megabytes:.1f}"})


def _with_cascade(experiment: str) -> pd.DataFrame:
    ours, other = (read("production", name).dropna(axis=1, how="all") for name in ("cascade", experiment))
    return ours.merge(other, on=["dataset", "seed"])


def cascade() -> Markdown:
    rows = _with_cascade("cascade_speed")
    rows = rows.assign(ratio=rows.cascade_rate / rows.onnx_rate)
    scores = {"data": "{dataset}", "teacher": "{teacher:.1%}", "cascade": "{cascade:.1%}", "static": "{static:.1%}"}
    speeds = {"passed on": "{passed_on:.0%}", "rows a second, ONNX": "{onnx_rate:,.0f}"}
    table = columns(rows, scores | speeds | {"and cascade": "{cascade_rate:,.0f} ({ratio:.1f} times)"})
    return Markdown(f"{table.data}\n\nThe cascade is {rows.ratio.mean():.1f} times as fast on average.")


def cascade_promises() -> Markdown:
    def both(name: str, digits: int = 1) -> str:
        return f"{{teacher_{name}:.{digits}%}} / {{cascade_{name}:.{digits}%}}"

    promises = {"highest promise": both("highest", 0), "asked of both": "{precision:.0%}"}
    promises |= {"answered": both("answered", 0), "of those, right": both("right")}
    declines = {"declined": both("declined"), "of foreign texts": both("declined_foreign", 0)}
    return columns(read("production", "cascade"), {"data": "{dataset}"} | promises | declines)


def model2vec() -> Markdown:
    formats = {"data": "{dataset}", "our static model": "{static:.1%}", "model2vec, taught": "{model2vec_taught:.1%}"}
    return columns(_with_cascade("rival"), formats | {"model2vec, from the labels": "{model2vec_labels:.1%}"})


def _figures(experiments: str, formats: dict[str, str]) -> Markdown:
    row = read("production", *experiments.split()).bfill().iloc[0]
    return markdown(
        pd.DataFrame([(name, text.format(**row)) for name, text in formats.items()], columns=["what", "measured"])
    )


def batch() -> Markdown:
    rows = read("production", "speed", "speed_parquet")
    rows = rows.assign(
        texts=rows.dataset.map({"banking77": "short texts", "imdb": "reviews"}),
        files=rows.experiment.map({"speed": "CSV", "speed_parquet": "Parquet"}),
    )
    rates = {"fastai_lp": "ours", "0.3.0": "before", "model2vec, with pandas": "pandas", "with pyarrow": "pyarrow"}
    formats = {name: f"{{{column}_rate:,.0f}}" for name, column in rates.items()}
    return columns(rows, {"rows a second": "{rows:,.0f} {texts}, {files}"} | formats)


def start_and_memory() -> Markdown:
    formats = {"peak memory, at 100,000 and at a million short rows": "{gigabytes_100k:.2f} and {gigabytes_1m:.2f} GB"}
    formats["one line from a cold start: static, and ONNX"] = "{static_ours:.2f} and {onnx_ours:.2f} s"
    return _figures("cold memory", formats | {"the same with 0.3.0": "{static_before:.2f} and {onnx_before:.2f} s"})


def service() -> Markdown:
    cells = (
        "{{{0}_rate:,.0f}} requests a second; median {{{0}_median_ms:.0f}} ms, 99th percentile {{{0}_p99_ms:.0f}} ms"
    )
    rates = _figures("service", {"`serve`": cells.format("serve"), "a plain handler": cells.format("plain")})
    memory = "After {requests:,.0f} requests in ten minutes, it holds {last_mb:.0f} MB; after one, {first_mb:.0f}."
    return Markdown(f"{rates.data}\n\n{memory.format(**read('production', 'endurance').iloc[0])}")


def on_ray() -> Markdown:
    row = read("production", "on_ray").iloc[0]
    is_same = all(row[f"{run}_is_same"] for run in ("one", "two", "killed"))
    return Markdown(
        f"One worker takes {row.one_seconds:.0f} s and two take {row.two_seconds:.0f}, a speed-up of "
        f"{row.one_seconds / row.two_seconds:.2f}. The output {'equals' if is_same else 'does not always equal'} "
        "that of one process, with either and with a worker killed midway."
    )


def lake() -> Markdown:
    rows = read("faults", "lake")
    rows = rows.assign(
        how=rows.engine.map({"local": "one process", "ray": "two Ray workers"}),
        once=rows.is_exact.map({True: "yes", False: "no"}),
        readers=rows[["pandas", "duckdb", "spark"]].all(axis=1).map({True: "yes", False: "no"}),
    )
    cells = {"": "{how}", "parts when killed": "{killed_at:.0f} of {parts:.0f}", "rows": "{rows:,.0f}"}
    return columns(rows, cells | {"each once, in order": "{once}", "pandas, DuckDB and Spark agree": "{readers}"})


def clients() -> Markdown:
    row = read("faults", "clients").iloc[0]
    times = {"usual": "alone", "waiting": "while the four wait", "gone": "once they have given up"}
    cells = [(name, f"{row[f'{key}_median_ms']:.0f}", f"{row[f'{key}_p99_ms']:.0f}") for key, name in times.items()]
    table = markdown(pd.DataFrame(cells, columns=["a short request", "median, ms", "99th percentile, ms"]))
    return Markdown(
        f"{table.data}\n\nThe server's memory goes from {row.before_mb:.0f} MB to {row.most_mb:.0f} at most. With all "
        f"300 stalled, SIGTERM stops it in {row.stop_seconds:.1f} s, with status {row.status:.0f}."
    )


def light() -> Markdown:
    row = read("faults", "light").iloc[0]
    return Markdown(
        f"The light install adds {row.whole_mb - row.empty_mb:.0f} MB of files to a new environment, which then has "
        f"{row.whole_mb:.0f}. Of those, {row.bytecode_mb:.0f} are compiled bytecode."
    )


def groups() -> Markdown:
    rows = read("second_round", "groups").groupby("dataset", sort=False).mean(numeric_only=True).reset_index()
    scores = {"data": "{dataset}", "`discover`": "{ours:.3f}", "BERTopic": "{bertopic:.3f}"}
    return columns(rows, scores | {"our seconds": "{our_seconds:.0f}", "its seconds": "{bertopic_seconds:.0f}"})


def new_class() -> Markdown:
    rows = read("second_round", "new_class").assign(runs=1, found=lambda df: df.purity > 0.5)
    counts = (
        rows.astype({"alarm": bool, "false_alarm": bool})
        .groupby("dataset")[["runs", "alarm", "found", "false_alarm"]]
        .sum()
    )
    names = {"alarm": "alarms", "found": "the first group is mostly that class", "false_alarm": "alarms with no change"}
    return _flat(counts.rename(columns=names))


def _by_set_and_overall(rows: pd.DataFrame) -> pd.DataFrame:
    means = rows.groupby("dataset").mean(numeric_only=True).reindex([name for name in NAMES if name in {*rows.dataset}])
    return (100 * pd.concat([means, means.mean().to_frame("mean").T])).rename_axis("dataset").reset_index()


def counting() -> Markdown:
    rivals = {"counted answers": "counted", **{name: name for name in ("EMQ", "EMQ, our prior")}}
    rivals |= {f"KDEy, 0.{digits}": f"KDEy, 0_{digits}" for digits in (1, 15)}
    formats = {"data": "{dataset}", **{name: f"{{{column}:.2f}}" for name, column in rivals.items()}}
    formats |= {
        "`count`": "{count:.2f}",
        "its intervals hold": "{count_holds:.0f}%",
        "their width": "{count_width:.1f}",
    }
    return columns(
        _by_set_and_overall(read("counting", "shifted")).rename(columns=lambda it: it.replace(".", "_")), formats
    )


def counting_with_labels() -> Markdown:
    formats = {"data": "{dataset}"}
    for name, arm in {"the labels alone": "alone", "`count`": "assisted"}.items():
        formats |= {f"{name}: error": f"{{{arm}:.2f}}", f"{name}: width": f"{{{arm}_width:.1f}}"}
        formats[f"{name}: holds"] = f"{{{arm}_holds:.0f}}%"
    return columns(_by_set_and_overall(read("counting", "shifted")), formats)


def small_table_drift() -> Markdown:
    counts = read("counting", "new_class").groupby("lacked")[["samples", "alarms", "false_alarms"]].sum().astype(int)
    names = {"samples": "runs", "false_alarms": "alarms with no change"}
    return _flat(counts.rename(columns=names).rename_axis("the class that it lacks"))
