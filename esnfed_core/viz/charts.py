"""One description of a chart, drawn by either library."""

import html
import io
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically

_GUIDE_COLOUR = "#b0b0b0"


@dataclass(frozen=True)
class Trace:
    x: ArrayLike
    y: ArrayLike
    style: Literal["line", "points", "guide"] = "line"  # a NaN breaks a line
    name: str | None = None
    shades: ArrayLike | None = None  # a value per point, which the name then describes


@dataclass(frozen=True)
class Plot:
    title: str
    traces: list[Trace]
    axes: tuple[str, str] | None  # None hides them
    is_square: bool = False

    def draw(self, backend: str) -> Any:
        if checks.one_of("backend", backend, ("plotly", "matplotlib")) == "matplotlib":
            return self._matplotlib()
        if find_spec("plotly") is None:
            raise EsnfedError(
                "plotly is not installed. Install esnfed-flower[viz], or pass backend='matplotlib'."
            )
        return self._plotly()

    def _matplotlib(self) -> Any:
        from matplotlib import pyplot

        figure, plot = pyplot.subplots(figsize=(6, 5.5) if self.is_square else (9, 4), layout="constrained")
        for trace in self.traces:
            if trace.shades is not None:
                figure.colorbar(plot.scatter(trace.x, trace.y, 24, trace.shades, zorder=3), label=trace.name)
            elif trace.style == "points":
                plot.scatter(trace.x, trace.y, 12, label=trace.name)
            else:
                colour, width = (_GUIDE_COLOUR, 0.5) if trace.style == "guide" else (None, 1.2)
                plot.plot(trace.x, trace.y, color=colour, linewidth=width, label=trace.name)
        plot.set_title(self.title, parse_math=False)
        if self.axes is None:
            plot.set_axis_off()
        else:
            plot.set(xlabel=self.axes[0], ylabel=self.axes[1])
        if self.is_square:
            plot.set_aspect("equal")
        if plot.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=8, frameon=False, fontsize="small")
        return figure

    def _plotly(self) -> Any:
        from plotly import graph_objects

        figure = graph_objects.Figure()
        for trace in self.traces:
            look: dict[str, Any] = {"mode": "markers" if trace.style == "points" else "lines"}
            if trace.style == "guide":
                look |= {"line": {"color": _GUIDE_COLOUR, "width": 0.7}, "hoverinfo": "skip"}
            if trace.shades is not None:
                look["marker"] = {
                    "color": trace.shades,
                    "colorscale": "Viridis",
                    "colorbar": {"title": trace.name},
                }
            listed = trace.name is not None and trace.shades is None
            figure.add_scatter(x=trace.x, y=trace.y, name=trace.name, showlegend=listed, **look)
        # Plotly reads tags in a title, and LaTeX between dollar signs.
        figure.update_layout(
            title=html.escape(self.title, quote=False).replace("$", "&#36;"), template="plotly_white"
        )
        across, up = self.axes or (None, None)
        figure.update_xaxes(title=across, visible=self.axes is not None)
        return figure.update_yaxes(
            title=up, visible=self.axes is not None, scaleanchor="x" if self.is_square else None
        )


def save(fig: Any, path: str | Path) -> str:
    """A matplotlib figure as .png, .svg, .pdf and so on; a plotly figure as a self-contained .html."""
    kind = Path(path).suffix.removeprefix(".").lower()
    if hasattr(fig, "savefig"):
        image = io.BytesIO()
        fig.savefig(
            image,
            format=checks.one_of("The file's suffix", kind, fig.canvas.get_supported_filetypes()),
            dpi=150,
        )
        content = image.getvalue()
    elif kind in ("html", "htm"):
        content = fig.to_html(include_plotlyjs=True).encode()
    elif find_spec("kaleido") is None:
        raise EsnfedError(
            f"plotly needs kaleido to write {path}. Save it as .html, or pass backend='matplotlib'."
        )
    else:
        content = fig.to_image(format=kind)
    write_atomically({Path(path): content})
    return str(path)
