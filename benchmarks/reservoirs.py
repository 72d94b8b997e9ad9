"""Reservoirs against the fastest of esnfed (dense and sparse) and ReservoirPy, with the same weights.

    python benchmarks/reservoirs.py [SECTION...]

Each figure is the best of a few runs. One thread means Numba's and BLAS's, for us and for the peers.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import esnfed
import numba
import numpy as np
import reservoirpy.nodes
from scipy.linalg import blas
from threadpoolctl import threadpool_limits

import esnfed_core
from esnfed_core import classification, streaming, topologies

Call = Callable[[], Any]
RNG = np.random.default_rng(0)
# BLAS's idle threads spin for a while after a call, which would slow whatever is timed next.
BLAS_SPIN_SECONDS = 0.12


class Case(NamedTuple):
    name: str
    target: float  # 0: none
    units: int
    ours: Call
    peers: dict[str, Call]
    share: float = 1  # of the units that the peers do, where their cost per unit is constant


class Trio:
    """The same reservoir in all three libraries."""

    def __init__(self, size: int, density: float, n_inputs: int = 1, **settings: Any) -> None:
        self.name = f"{size:,} nodes, density {density:g}, {n_inputs} in"
        links = topologies.random_reservoir(size, density, rng=size)
        settings = {"leaking_rate": 0.5, "seed": 1, **settings}
        self.ours = ours = esnfed_core.EchoStateNetwork(n_inputs, n_inputs, links, **settings)
        # esnfed takes every eigenvalue to rescale W, so it gets a diagonal matrix and then the real weights.
        self.esnfed = {}
        for name in ("esnfed sparse", "esnfed dense")[: 1 + (size <= 1000)]:
            peer = esnfed.EchoStateNetwork(
                n_inputs, n_inputs, np.eye(size), sparse="sparse" in name, **settings
            )
            peer.W = type(peer.W)(ours.links) if "sparse" in name else ours.W.copy()
            u = series(20, n_inputs)
            np.testing.assert_allclose(peer.harvest(u), ours.harvest(u), atol=1e-12)
            self.esnfed[name] = peer
        self.node = node(ours) if "activation" not in settings else None

    def harvests(self, u: Any) -> dict[str, Call]:
        calls = {name: partial(peer.harvest, u) for name, peer in self.esnfed.items()}
        return calls | ({"ReservoirPy": partial(self.node.run, u)} if self.node else {})


def node(network: Any) -> Any:
    weights = {
        "W": network.links.copy(),
        "Win": network.W_in[:, 1:].copy(),
        "bias": network.W_in[:, 0].copy(),
    }
    return reservoirpy.nodes.Reservoir(lr=network.leaking_rate, **weights)


def series(steps: int, n_inputs: int = 1) -> Any:
    return RNG.uniform(-1, 1, (steps, n_inputs))


def long_harvest(trio: Trio, label: str, target: float, steps: int) -> Case:
    u = series(steps, trio.ours.n_inputs)
    ours = partial(trio.ours.harvest, u)
    return Case(f"{label}, {trio.name}", target, steps, ours, trio.harvests(u[: steps // 10]), 0.1)


def harvest() -> Iterator[Case]:
    for size, n_inputs in ((100, 1), (100, 10), (200, 3), (500, 1), (500, 10)):
        yield long_harvest(Trio(size, 0.1, n_inputs), "harvest", 10, 20_000)
    for size, density in ((1000, 0.01), (2000, 0.01), (4000, 0.0025)):
        yield long_harvest(Trio(size, density), "harvest", 6, 10_000)


def fit() -> Iterator[Case]:
    for size, density, steps in (
        (100, 0.1, 20_000),
        (200, 0.1, 20_000),
        (500, 0.1, 10_000),
        (1000, 0.01, 10_000),
        (2000, 0.01, 10_000),
    ):
        trio, u, y = Trio(size, density), series(steps), series(steps)
        peers = {name: partial(peer.fit, u, y) for name, peer in trio.esnfed.items()}
        peers["ReservoirPy"] = partial(fit_reservoirpy, trio.node, u, y)
        yield Case(f"fit, {trio.name}", 6 if size <= 500 else 2, steps, partial(trio.ours.fit, u, y), peers)
    for size in (1000, 2000):
        links = topologies.random_reservoir(size, 10 / size, rng=0)
        ours, u = esnfed_core.EchoStateNetwork(1, 1, links, leaking_rate=0.5, seed=1), series(20_000)
        syrk = {"BLAS syrk": partial(blas.dsyrk, 1.0, ours.harvest(u).T)}
        yield Case(f"fit against syrk alone, {size:,} nodes", 1 / 1.3, len(u), partial(ours.fit, u, u), syrk)


def fit_reservoirpy(reservoir: Any, u: Any, y: Any) -> Any:
    return reservoirpy.nodes.Ridge(1e-6).fit(reservoir.run(u), y, warmup=100)


def sequences() -> Iterator[Case]:
    trio = Trio(200, 0.1, 4)
    histories = [series(length, 4) for length in RNG.integers(3, 30, 30_000)]
    for pool in ("last", "mean"):
        features = esnfed.classification.reservoir_features
        peers = {name: partial(features, peer, histories[:500], pool) for name, peer in trio.esnfed.items()}
        peers["ReservoirPy"] = partial(trio.node.run, histories[:500])
        ours = partial(classification.reservoir_features, trio.ours, histories, pool)
        share = sum(map(len, histories[:500])) / sum(map(len, histories))
        yield Case(
            f"{pool} features of 30,000 sequences of 3 to 29 steps", 15, len(histories), ours, peers, share
        )


def kinds() -> Iterator[Case]:
    mixed, leaks = topologies.mixed_activations(200, rng=0), topologies.leaking_rates(200, rng=0)
    yield long_harvest(Trio(200, 0.1, activation=mixed), "mixed activations", 8, 20_000)
    yield long_harvest(Trio(200, 0.1, leaking_rate=leaks), "per-node leaks", 8, 20_000)
    for size in (100, 300):
        links, u = [topologies.random_reservoir(size, 0.1, rng=seed) for seed in range(3)], series(20_000)
        ours = esnfed_core.DeepEchoStateNetwork(1, 1, links, seed=1)
        peer = esnfed.DeepEchoStateNetwork(1, 1, [matrix.toarray() for matrix in links], seed=1)
        chain = partial(
            reduce, lambda v, layer: layer.run(v), [node(layer) for layer in ours.layers], u[:2000]
        )
        peers = {"esnfed dense": partial(peer.harvest, u[:2000]), "ReservoirPy": chain}
        yield Case(f"deep, 3 × {size} nodes", 8, len(u), partial(ours.harvest, u), peers, 0.1)


def short() -> Iterator[Case]:
    for size in (100, 500):
        trio, wave = Trio(size, 0.1), np.sin(np.arange(1001) / 5)[:, None]
        for steps in (50, 500, 999):
            u = series(steps)
            yield Case(
                f"harvest {steps} steps, {trio.name}",
                2,
                steps,
                partial(trio.ours.harvest, u),
                trio.harvests(u),
            )
        u, state = series(1), series(size)[:, 0]
        peers = {name: partial(repeat, peer.harvest, u, state) for name, peer in trio.esnfed.items()}
        peers["ReservoirPy"] = partial(repeat, trio.node.step, u[0])
        yield Case(f"single step, {trio.name}", 2, 500, partial(repeat, trio.ours.harvest, u, state), peers)
        weights = trio.ours.fit(wave[:-1], wave[1:]).W_out
        steps_of = {name: partial(esnfed_step, peer) for name, peer in trio.esnfed.items()}
        steps_of["ReservoirPy"] = partial(reservoirpy_step, trio.node)
        peers = {name: partial(closed_loop, step, weights) for name, step in steps_of.items()}
        yield Case(f"generate, {trio.name}", 2, 500, partial(trio.ours.generate, wave[:1], 500), peers)


def repeat(call: Callable[..., Any], *arguments: Any) -> None:
    for _ in range(500):
        call(*arguments)


def esnfed_step(network: Any, u: Any, z: Any) -> Any:
    return network.harvest(u[None], z[2:])[0]


def reservoirpy_step(reservoir: Any, u: Any, _: Any) -> Any:
    return np.concatenate([[1], u, reservoir.step(u)])


def closed_loop(step: Callable[[Any, Any], Any], weights: Any) -> None:
    z = np.zeros(len(weights))
    for _ in range(500):
        z = step(z @ weights, z)


def rls() -> Iterator[Case]:
    for width in (102, 202, 502):
        Z, Y = series(500, width), series(500)
        ours, peer = streaming.RLSReadout(width, 1), esnfed.streaming.RLSReadout(width, 1)
        peers = {
            "esnfed": partial(peer.update_batch, Z[:100], Y[:100]),
            "ReservoirPy": partial(reservoirpy.nodes.RLS(fit_bias=False).partial_fit, Z[:100], Y[:100]),
        }
        yield Case(
            f"RLS, {width} features, a call per row", 5, 500, partial(row_by_row, ours, Z, Y), peers, 0.2
        )


def row_by_row(readout: Any, Z: Any, Y: Any) -> None:
    for z, y in zip(Z, Y, strict=True):
        readout.update(z, y)


def build() -> Iterator[Case]:
    for size, density in ((3000, 0.01), (10_000, 0.001), (20_000, 0.0005)):
        peers = {"ReservoirPy": partial(build_reservoirpy, size, density)}
        yield Case(
            f"build {size:,} nodes, density {density:g}", 1, 1, partial(build_ours, size, density), peers
        )


def build_ours(size: int, density: float) -> None:
    esnfed_core.EchoStateNetwork(1, 1, topologies.random_reservoir(size, density, rng=0)).harvest([0.0])


def build_reservoirpy(size: int, density: float) -> None:
    reservoirpy.nodes.Reservoir(size, sr=0.9, rc_connectivity=density, seed=0).step(np.zeros(1))


def hard() -> Iterator[Case]:
    yield long_harvest(Trio(200, 0.1, leaking_rate=0.001), "a leak of 0.001, never cut", 0, 10_000)
    for density in (0.5, 1):
        yield long_harvest(Trio(300, density), "harvest", 0, 10_000)


def seconds(call: Call) -> float:
    times: list[float] = []
    while (sum(times) < 0.1 or len(times) < 6) and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(case: Case, threads: int) -> tuple[float, float, str]:
    numba.config.NUMBA_NUM_THREADS = threads
    with threadpool_limits(threads):
        time.sleep(BLAS_SPIN_SECONDS * (threads > 1))
        ours = seconds(case.ours)
        peer, name = min((seconds(call) / case.share, name) for name, call in case.peers.items())
    return ours, peer, name


def main() -> None:
    sections = {each.__name__: each for each in (harvest, fit, sequences, kinds, short, rls, build, hard)}
    cores = numba.config.NUMBA_NUM_THREADS
    print(f"| Work | µs each | Fastest peer | Its µs | Ratio, {cores} threads | Ratio, 1 thread | Target |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for name in sys.argv[1:] or sections:
        for case in sections[name]():
            (ours, peer, fastest), (ours_alone, peer_alone, _) = measure(case, cores), measure(case, 1)
            times = f"{ours * 1e6 / case.units:,.2f} | {fastest} | {peer * 1e6 / case.units:,.1f}"
            ratios = f"{peer / ours:.3g} | {peer_alone / ours_alone:.3g} | {round(case.target, 2) or ''}"
            print(f"| {case.name} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
