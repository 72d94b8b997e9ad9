"""How the reservoir matters: test NRMSE over three sites, one setting at a time."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from esnfed_simulations.experiments.series import NAMES, SEEDS, SeriesTask, medians

SIZES = (50, 100, 200, 500)


def size() -> pl.DataFrame:
    ours = _sweep("nodes", {nodes: {"size": nodes} for nodes in SIZES})
    theirs = [
        {"nodes": nodes}
        | {f"{name}, esnfed": SeriesTask.named(name, seed).peer_error(nodes) for name in NAMES}
        for nodes in SIZES
        for seed in SEEDS
    ]
    return ours.join(medians(theirs, "nodes"), on="nodes", maintain_order="left")


def radius() -> pl.DataFrame:
    return _sweep("spectral radius", {at: {"spectral_radius": at} for at in (0.3, 0.6, 0.9, 1.0, 1.2, 1.5)})


def kind() -> pl.DataFrame:
    kinds = {name: {"topology": name} for name in ("random", "small_world", "scale_free", "ring")}
    variants: dict[str, dict[str, Any]] = {
        "deep, 2 × 100": {"size": 100, "layers": 2},
        "leaks from 0.1 to 1": {"leaking_spread": 10.0},
        "tanh, sin and relu": {"activation": "tanh+sin+relu"},
    }
    naive = [
        {"reservoir": "none: naive baseline"}
        | {name: SeriesTask.named(name, seed).naive_error() for name in NAMES}
        for seed in SEEDS
    ]
    return pl.concat([_sweep("reservoir", kinds | variants), medians(naive, "reservoir")])


def tuning() -> pl.DataFrame:
    """NARMA-10 at 500 nodes, series by series."""
    searched = {"size": 500, "input_scaling": [0.01, 0.1], "spectral_radius": [0.9, 1.0]}
    rows = []
    for seed in SEEDS:
        series = SeriesTask.named("NARMA-10", seed)
        ours, theirs = series.error(series.train(3, reservoir=searched).model), series.peer_error(500)
        rows.append({"series": f"seed {seed}", "tuned": ours, "esnfed": theirs, "ratio": ours / theirs})
    return pl.DataFrame(rows)


def _sweep(key: str, reservoirs: Mapping[Any, Mapping[str, Any]]) -> pl.DataFrame:
    rows = []
    for seed in SEEDS:
        each = {name: SeriesTask.named(name, seed) for name in NAMES}
        for label, reservoir in reservoirs.items():
            errors = {name: one.error(one.train(3, reservoir=reservoir).model) for name, one in each.items()}
            rows.append({key: label} | errors)
    return medians(rows, key)
