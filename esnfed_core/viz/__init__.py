"""Plots of a reservoir and its results. Each function returns a plotly or a matplotlib figure."""

from esnfed_core.viz.charts import save
from esnfed_core.viz.plots import plot_forecast, plot_reservoir, plot_spectrum, plot_states

__all__ = ["plot_forecast", "plot_reservoir", "plot_spectrum", "plot_states", "save"]
