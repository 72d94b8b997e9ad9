"""Reservoirs, readouts, tables and models, for one machine. Each name is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from esnfed_core.errors import EsnfedError as EsnfedError
    from esnfed_core.metrics import mae as mae
    from esnfed_core.metrics import mse as mse
    from esnfed_core.metrics import nrmse as nrmse
    from esnfed_core.metrics import r2_score as r2_score
    from esnfed_core.metrics import rmse as rmse
    from esnfed_core.models.model import Model as Model
    from esnfed_core.models.model import load_model as load_model
    from esnfed_core.models.monitoring import evaluate as evaluate
    from esnfed_core.networks import DeepEchoStateNetwork as DeepEchoStateNetwork
    from esnfed_core.networks import EchoStateNetwork as EchoStateNetwork
    from esnfed_core.readout import ridge_statistics as ridge_statistics
    from esnfed_core.readout import solve_readout as solve_readout
    from esnfed_core.reservoir import Reservoir as Reservoir

_MODULES = ("classification", "datasets", "interop", "metrics", "solvers", "streaming", "topologies", "viz")
_HOMES = {
    "DeepEchoStateNetwork": "networks",
    "EchoStateNetwork": "networks",
    "EsnfedError": "errors",
    "Model": "models.model",
    "Reservoir": "reservoir",
    "evaluate": "models.monitoring",
    "load_model": "models.model",
    "mae": "metrics",
    "mse": "metrics",
    "nrmse": "metrics",
    "r2_score": "metrics",
    "ridge_statistics": "readout",
    "rmse": "metrics",
    "solve_readout": "readout",
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version("esnfed-flower")
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_HOMES])
