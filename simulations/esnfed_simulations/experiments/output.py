"""An experiment's table as Markdown and as a plot. Its first column names or places each row."""

import polars as pl
from matplotlib.figure import Figure


def markdown(table: pl.DataFrame) -> str:
    rows = [[f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in table.rows()]
    rule = ["--:" if kind.is_numeric() else "---" for kind in table.dtypes]
    return "\n".join(f"| {' | '.join(row)} |" for row in (table.columns, rule, *rows))


def plot(table: pl.DataFrame, title: str) -> Figure:
    """Curves over a numeric first column; otherwise a row of dots for each named case."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    key, *others = table.columns
    measures = [name for name in others if table[name].dtype.is_float()]
    values = table[measures].to_numpy()
    scale = "log" if values.min() > 0 and values.max() > 30 * values.min() else "linear"
    if table[key].dtype.is_numeric():
        axes.plot(table[key], values, "o-", label=measures)
        axes.set(xlabel=key, yscale=scale)
    else:
        names = table.select(pl.concat_str(pl.exclude(measures), separator=", ")).to_series()
        axes.plot(values, range(len(table)), "o", label=measures)
        axes.set(yticks=range(len(table)), yticklabels=names, xscale=scale, ylim=(len(table) - 0.5, -0.5))
    axes.set_title(title)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", fontsize="small")
    return figure
