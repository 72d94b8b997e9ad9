"""A job's [reservoir] table, and the reservoir that it describes."""

import itertools
import math
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.reservoir import Reservoir
from esnfed_core.reservoir.weights import ACTIVATIONS, MAX_LAYERS, MAX_WEIGHTS, Layer
from esnfed_core.settings import Settings

MAX_JOB_NODES = 20_000
MAX_CANDIDATES = 256
LINKS_PER_NODE = 10
# No shape of links, but a reservoir of its own kind, in features/oscillators.py. It takes only these keys.
OSCILLATORS: Final = "oscillators"
_OSCILLATOR_DEFAULTS = {"topology": OSCILLATORS, "size": 600, "seed": 0}
DEFAULTS: Mapping[str, Any] = {
    "size": 200,
    "layers": 1,
    "topology": "random",
    "spectral_radius": 0.9,
    "leaking_rate": 0.5,
    "leaking_spread": 1.0,
    "input_scaling": 0.3,
    "bias_scaling": 0.3,
    "activation": "tanh",
    "seed": 0,
}


def _listed(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else (value,)
    if not 0 < len(values) <= MAX_CANDIDATES:
        raise ValueError(f"a list needs 1 to {MAX_CANDIDATES} values, but this one has {len(values)}.")
    return values


T = TypeVar("T")
# One value, or a list to choose from. Held as a tuple either way, so that an error names one rule.
Choices: TypeAlias = Annotated[tuple[T, ...], BeforeValidator(_listed)] | None
Count: TypeAlias = Annotated[int, Field(strict=True, ge=1, le=MAX_JOB_NODES)]
Share: TypeAlias = Annotated[float, Field(strict=True, gt=0, le=1)]
Scale: TypeAlias = Annotated[float, Field(strict=True, ge=0, le=1000)]


class ReservoirSettings(Settings):
    """None leaves a setting to the task's default. Several values mean: choose by validation."""

    size: Choices[Count] = None  # nodes in each layer
    layers: Choices[Annotated[int, Field(strict=True, ge=1, le=MAX_LAYERS)]] = None
    topology: Choices[Literal["random", "small_world", "scale_free", "ring", "oscillators"]] = None
    density: Choices[Share] = None  # None: LINKS_PER_NODE links into each node, at any size
    spectral_radius: Choices[Scale] = None
    leaking_rate: Choices[Share] = None
    # Above 1, each node has its own rate, log-uniform from leaking_rate / leaking_spread to leaking_rate.
    leaking_spread: Choices[Annotated[float, Field(strict=True, ge=1, le=1e6)]] = None
    input_scaling: Choices[Scale] = None
    inputs_per_node: Choices[Count] = None  # None: every node hears every input
    bias_scaling: Choices[Scale] = None
    activation: Choices[Annotated[str, Field(max_length=100)]] = None  # "tanh+sin" shares the nodes out
    seed: Choices[Annotated[int, Field(strict=True, ge=0, lt=2**63)]] = None
    file: str | None = None  # written by Reservoir.save; it stands in for every other setting

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        given = self.model_dump(exclude_none=True, exclude={"file"})
        if self.file is not None and given:
            raise ValueError(
                f"file holds the whole reservoir, so {next(iter(given))} cannot apply. Remove one."
            )
        if self.oscillates and (extra := given.keys() - _OSCILLATOR_DEFAULTS.keys()):
            raise ValueError(f"oscillators take a size and a seed, so {min(extra)} cannot apply. Remove it.")
        if self.oscillates and self.topology != (OSCILLATORS,):
            raise ValueError("oscillators cannot be listed among other topologies. Give them alone.")
        for mix in self.activation or ():
            if not set(mix.split("+")) <= set(ACTIVATIONS):
                names = ", ".join(ACTIVATIONS)
                raise ValueError(
                    f"activation must be one of {names}, or several joined by +, but is {mix!r}."
                )
        size, layers = max(self.size or [DEFAULTS["size"]]), max(self.layers or [1])
        if size * layers > MAX_JOB_NODES:
            raise ValueError(
                f"size × layers is {size * layers:,}; the limit is {MAX_JOB_NODES:,}. Lower one."
            )
        if max(self.density or [0]) * size * size * layers > MAX_WEIGHTS:
            raise ValueError(f"size and density give over {MAX_WEIGHTS:,} weights. Lower the density.")
        _check_count(given)
        return self

    @property
    def oscillates(self) -> bool:
        return OSCILLATORS in (self.topology or ())

    @property
    def most_nodes(self) -> int:
        """Of any candidate, or 0 if the size is left to the task."""
        return max(self.size or [0]) * max(self.layers or [1])

    def candidates(self, defaults: Mapping[str, Any]) -> list[Self]:
        """Every combination of the listed values. `defaults` fill what is unset, and may list values too."""
        if self.file is not None:
            return [self]
        defaults = _OSCILLATOR_DEFAULTS if self.oscillates else {**DEFAULTS, **defaults}
        filled = self.parse({**defaults, **self.model_dump(exclude_none=True)}, "[reservoir]")
        choices = {name: dict.fromkeys(values) for name, values in filled if values is not None}
        return [
            self.model_copy(update={name: (value,) for name, value in zip(choices, values, strict=True)})
            for values in itertools.product(*choices.values())
        ]

    def chosen(self) -> dict[str, Any]:
        """The settings of a single candidate, as plain values."""
        if self.file is not None:
            return {"file": self.file}
        only, *others = self.candidates({})
        if others:
            raise EsnfedError("These settings list several values. Take one of their candidates() first.")
        return {name: values[0] for name, values in only if values is not None}

    def build(self, n_inputs: int, attention: Floats | None = None) -> Reservoir:
        """The same settings always give the same weights.

        With `attention`, each node hears 1 to `inputs_per_node` inputs, drawn with chances in that
        proportion, and its weights have the length `input_scaling`.
        """
        if self.file is None:
            chosen = self.chosen()
            layers = [_layer(chosen, depth, n_inputs, attention) for depth in range(chosen["layers"])]
            return Reservoir.from_layers(layers)
        reservoir = Reservoir.load(Path(self.file))
        if reservoir.n_inputs != n_inputs:
            raise EsnfedError(
                f"{self.file} takes {reservoir.n_inputs} inputs, but the job feeds it {n_inputs}. "
                f"Save a reservoir with n_inputs={n_inputs}."
            )
        return reservoir


def _check_count(choices: Mapping[str, tuple[Any, ...]]) -> None:
    count = math.prod(len(set(values)) for values in choices.values())
    if count > MAX_CANDIDATES:
        raise ValueError(
            f"the lists make {count:,} combinations; the limit is {MAX_CANDIDATES}. Shorten them."
        )


def _layer(chosen: Mapping[str, Any], depth: int, n_inputs: int, attention: Floats | None) -> Layer:
    from scipy import sparse

    size = chosen["size"]
    links = _unit_links(chosen["topology"], size, chosen.get("density"), chosen["seed"], depth)
    rng = np.random.default_rng([chosen["seed"], depth, 1])
    bias = rng.uniform(-1, 1, size) * chosen["bias_scaling"]
    leaks = chosen["leaking_rate"] / chosen["leaking_spread"] ** rng.random(size)
    if depth == 0 and attention is not None:
        feed = (
            _sparse_feed(rng, size, attention, chosen.get("inputs_per_node", n_inputs))
            * chosen["input_scaling"]
        )
    elif depth == 0:
        feed = rng.uniform(-1, 1, (size, n_inputs)) * chosen["input_scaling"]
        turns = (np.arange(n_inputs) - np.arange(size)[:, None]) % max(n_inputs, 1)
        feed *= turns < chosen.get("inputs_per_node", n_inputs)
    else:
        # A few weights per node, of unit gain together, so that depth costs no more than width.
        fan_in = min(size, LINKS_PER_NODE)
        places = np.repeat(np.arange(size), fan_in), rng.integers(size, size=size * fan_in)
        values = rng.uniform(-1, 1, size * fan_in) * math.sqrt(3 / fan_in)
        feed = sparse.csr_array((values, places), shape=(size, size))
    activations = np.resize(chosen["activation"].split("+"), size)
    return Layer(links * chosen["spectral_radius"], feed, bias, leaks, activations)


def _sparse_feed(rng: "np.random.Generator", size: int, attention: Floats, most: int) -> Floats:
    """Each input draws for itself, so that one column more or less leaves most nodes as they were."""
    counts = 1 + np.arange(size) % most
    draws = [(each.exponential(size=size), each.normal(size=size)) for each in rng.spawn(len(attention))]
    waits, weights = np.transpose(draws, (1, 2, 0))
    ranks = np.argsort(np.argsort(waits / np.maximum(attention, 1e-300)))
    weights *= (ranks < counts[:, None]) & (attention > 0)
    feed: Floats = weights / np.linalg.norm(weights, axis=1, keepdims=True).clip(1e-300)
    return feed


@lru_cache(maxsize=MAX_LAYERS)
def _unit_links(topology: str, size: int, density: float | None, seed: int, depth: int) -> Any:
    """Recurrent weights of spectral radius 1, which candidates share."""
    from esnfed_core import topologies
    from esnfed_core.reservoir.spectrum import rescaled

    per_node = min(size, LINKS_PER_NODE) if density is None else density * size
    each_side = max(1, min(round(per_node / 2), (size - 1) // 2))
    shapes: dict[str, dict[str, Any]] = {
        "random": {"density": per_node / size},
        "small_world": {"k": 2 * each_side},
        "scale_free": {"m": each_side},
        "ring": {},
    }
    rng = np.random.default_rng([seed, depth, 0])
    return rescaled(topologies.make_reservoir(topology, size, rng, **shapes[topology]), 1.0)
