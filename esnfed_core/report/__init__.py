"""One self-contained page that answers: is this model better than the obvious alternative?"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any, Literal

import jinja2

from esnfed_core.models.readouts import Readouts
from esnfed_core.report.charts import charts_of
from esnfed_core.report.inputs import inputs_of
from esnfed_core.reservoir import warm_up

ALONE, SHARED, TUNED = "This site alone", "Federated model", "Tuned to this site"


def render_report(
    model: Readouts,
    record: Mapping[str, Any],
    audience: Literal["hub", "site", "tuned", "evaluation"] = "hub",
) -> str:
    """`record` is a run.json, or the like of one. Every name in it is escaped."""
    own_name = {"site": SHARED, "tuned": TUNED}.get(audience, "This model")
    metrics = record["metrics"]
    contenders = {own_name: metrics, **metrics["baselines"]} if metrics else {}
    charts = charts_of(contenders, record.get("fit", {}))
    if "tuned" in (metrics or {}):
        contenders[TUNED] = metrics["tuned"]
    inputs = inputs_of(model, record)
    return (
        _pages()
        .get_template("report.html")
        .render(
            model=model,
            record=record,
            audience=audience,
            metrics=metrics,
            contenders=contenders,
            charts=charts,
            inputs=inputs,
        )
    )


def preload() -> None:
    """Half a second of loading and compiling, for a process that is waiting for a run."""
    for module in ("scipy.special", "esnfed_core.preparation.kernels", "esnfed_core.features.ramp_kernels"):
        import_module(module)
    warm_up()
    for name in _pages().list_templates(["html", "css"]):
        _pages().get_template(name)


@cache
def _pages() -> jinja2.Environment:
    loader = jinja2.PackageLoader("esnfed_core.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "figure": _figure,
        "percent": lambda share: f"{share:z.1%}".replace("-", "−"),
        "rate": lambda share: f"{share:.{1 if share >= 0.1 else 2 if share >= 0.001 or not share else 3}%}",
        "decimals": lambda value: f"{value:z.3f}".replace("-", "−") if isinstance(value, float) else "–",
    }
    return environment


def _figure(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_figure, value))
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_figure(item)}" for key, item in value.items()) or "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else "–" if value is None else str(value)
