"""What the secure sum costs, and how exact it is beside Flower's SecAgg+.

    python benchmarks/secure_sum.py

All sites run one after another in this process, with real audit logs on the disk.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.policy import Policy
from esnfed_client.site import Site
from esnfed_core.datasets import narma10
from esnfed_core.features.echo_state import EchoState
from esnfed_core.precision import Precision
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.own_ridge import GramProduct
from esnfed_protocols.job import Job
from esnfed_protocols.roster import make_identities
from esnfed_protocols.secure_sum.masks import MaskSecrets, PairwiseMasks
from esnfed_protocols.secure_sum.packing import Packing, RunningTotal
from esnfed_server.federation.federation import Federation
from esnfed_server.run import train
from esnfed_simulations.local import local_transport

SCALING = Scaling(np.full(1, 0.25), np.full(1, 0.15), np.full(1, 0.4), np.full(1, 0.1))


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - began, result


def make_job(nodes: int, masked: bool) -> Job:
    return Job.of(
        {
            "data": {"inputs": ["u"], "target": "y"},
            "task": {"kind": "regress"},
            "reservoir": {"size": nodes, "input_scaling": 0.1},
            "privacy": {"secure_aggregation": masked},
            "federation": {"deliver": False},
        }
    )


def table(seed: int, rows: int = 1000) -> pl.DataFrame:
    u, y = narma10(rows, rng=seed)
    return pl.DataFrame({"u": u.ravel(), "y": y.ravel()})


def features(nodes: int) -> Features:
    return Features.of(EchoState(SCALING, None, ReservoirSettings(size=nodes).candidates({})[0].build(1)))


@contextmanager
def local_sites(n_sites: int, policy: Policy, job: Job) -> Iterator[tuple[list[Site], Path]]:
    with tempfile.TemporaryDirectory() as name:
        identities = make_identities(f"site{number}" for number in range(n_sites))
        sites = [Site(one, table(seed), policy, Path(name, one.name)) for seed, one in enumerate(identities)]
        for site in sites:
            Approvals(site.folder).grant(job)
        yield sites, Path(name)


def sum_seconds(n_sites: int, nodes: int, query: Any, masked: bool, repeats: int) -> list[float]:
    with local_sites(n_sites, Policy(allow_unmasked=True), make_job(nodes, masked)) as (sites, _):
        transport, roster = local_transport(sites), sites[0].identity.roster
        with Federation(make_job(nodes, masked), transport, roster, run_id="benchmark") as federation:
            return [timed(federation.sum, query)[0] for _ in range(repeats)]


def our_masking(vectors: list[Any]) -> tuple[float, Any]:
    """One site's seconds from fresh keys to its upload, and the total."""
    identities = make_identities(f"site{number}" for number in range(len(vectors)))
    sites = {identity.name: PairwiseMasks(identity, b"run", 3, MaskSecrets()) for identity in identities}
    packing = Packing([(len(vectors[0]), Precision.of(4, 59))], len(vectors))
    total = RunningTotal(packing)
    seconds, cohort = timed(lambda: {name: site.signed_key() for name, site in sites.items()})
    for site, vector in zip(sites.values(), vectors, strict=True):
        agreeing, _ = timed(site.join, cohort)
        keying, masks = timed(site.for_sum, 1, b"query")
        masking, upload = timed(packing.mask, vector, masks)
        seconds += agreeing + keying + masking
        total.add_masked(upload)
    return seconds / len(vectors), total.read()


def flower_masking(vectors: list[Any]) -> tuple[float, Any]:
    """The same work in three stages of Flower's client, with its workflow's default ranges."""
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    from flwr.client.mod.secure_aggregation.secaggplus_mod import (
        SecAggPlusState,
        _collect_masked_vectors,
        _setup,
        _share_keys,
    )
    from flwr.common import bytes_to_ndarray, ndarrays_to_parameters
    from flwr.common.secure_aggregation.quantization import dequantize
    from flwr.common.secure_aggregation.secaggplus_constants import Key
    from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

    n, clip, levels, modulus = len(vectors), 8.0, 1 << 22, 1 << 32
    settings = {
        Key.SAMPLE_NUMBER: n,
        Key.SHARE_NUMBER: n,
        Key.THRESHOLD: 2 * n // 3 + 1,
        Key.CLIPPING_RANGE: clip,
        Key.TARGET_RANGE: levels,
        Key.MOD_RANGE: modulus,
        Key.MAX_WEIGHT: 1.0,
    }
    states = [SecAggPlusState(nid=node) for node in range(n)]
    seconds, keys = timed(lambda: {str(s.nid): tuple(_setup(s, settings).values()) for s in states})
    sharing, shared = timed(lambda: [_share_keys(state, keys) for state in states])
    sealed = [dict(zip(s[Key.DESTINATION_LIST], s[Key.CIPHERTEXT_LIST], strict=True)) for s in shared]
    total = np.zeros(len(vectors[0]), np.int64)
    for state, vector in zip(states, vectors, strict=True):
        peers = [node for node in range(n) if node != state.nid]
        given = {Key.SOURCE_LIST: peers, Key.CIPHERTEXT_LIST: [sealed[peer][state.nid] for peer in peers]}
        masking, upload = timed(_collect_masked_vectors, state, given, 1, ndarrays_to_parameters([vector]))
        seconds += masking
        total += bytes_to_ndarray(upload[Key.MASKED_PARAMETERS][1])
        total -= pseudo_rand_gen(state.rd_seed, modulus, [(1,), vector.shape])[1]
    return (seconds + sharing) / n, dequantize([total % modulus], clip, levels)[0] - (n - 1) * clip


def against_flower(n_sites: int, nodes: int, rows: int = 2000) -> None:
    reservoir, upper = features(nodes).map.reservoirs[0], np.triu_indices(nodes + 3)

    def design(seed: int) -> Any:
        u, y = narma10(rows, rng=seed)
        return np.column_stack(
            [reservoir.harvest((u - SCALING.center) / SCALING.scale)[0], SCALING.targets(y)]
        )

    def predictions(triangle: Any) -> Any:
        gram = np.zeros((nodes + 3, nodes + 3))
        gram[upper] = gram.T[upper] = triangle
        penalty = 1e-6 * gram[0, 0] * np.eye(nodes + 2)
        return fresh[:, :-1] @ np.linalg.solve(gram[:-1, :-1] + penalty, gram[:-1, -1])

    fresh = design(n_sites)
    # Means rather than sums, so that nothing reaches Flower's clipping at ±8.
    vectors = [(z.T @ z)[upper] / rows for z in map(design, range(n_sites))]
    plain = np.sum(vectors, axis=0)
    (ours, our_total), (theirs, their_total) = our_masking(vectors), flower_masking(vectors)
    totals = (our_total, their_total)
    in_total = " / ".join(f"{np.abs(total - plain).max():.0e}" for total in totals)
    in_predictions = " / ".join(
        f"{np.abs(predictions(total) - predictions(plain)).max() / fresh[:, -1].std():.0e}"
        for total in totals
    )
    print(
        f"| {n_sites} sites, {nodes:,} nodes | {ours * 1e3:,.1f} / {theirs * 1e3:,.1f} "
        f"| {theirs / ours:.1f}× | {in_total} | {in_predictions} |"
    )


def whole_sums() -> None:
    small, large = features(200), features(1000)
    round_query = GramProduct(features=small, n_parts=4, vectors=np.ones((203, 1)))
    sum_seconds(3, 200, Grams(features=small), True, 1)  # loads the kernels
    for name, n_sites, nodes, query, repeats, pick in (
        ("A round: 3 sites, 200 nodes (median)", 3, 200, round_query, 200, statistics.median),
        ("First sum of five Grams: 10 sites, 1,000 nodes", 10, 1000, Grams(features=large), 1, max),
        ("First sum of five Grams: 100 sites, 200 nodes", 100, 200, Grams(features=small), 1, max),
    ):
        masked, plain = (pick(sum_seconds(n_sites, nodes, query, on, repeats)) for on in (True, False))
        print(
            f"| {name} | {masked * 1e3:,.1f} ms | {plain * 1e3:,.1f} ms "
            f"| {(masked - plain) / n_sites * 1e3:,.1f} ms |"
        )


def disk_sync_seconds() -> float:
    """A sum waits for one of these at each site."""
    with tempfile.TemporaryFile(buffering=0) as file:
        return statistics.median(
            timed(lambda: (file.write(bytes(400)), os.fsync(file)))[0] for _ in range(50)
        )


def at_scale() -> None:
    job = make_job(200, masked=False)
    with local_sites(1000, Policy.permitting(job, 1000), job) as (sites, folder):
        seconds, _ = timed(train, job, local_transport(sites), sites[0].identity.roster, folder)
    print(f"| Training at 1,000 unmasked sites of 1,000 rows, 200 nodes | {seconds:.1f} s |")


if __name__ == "__main__":
    print("| One Gram: ours / SecAgg+ | ms per site | Faster | Error in the total | Error in predictions |")
    print("|---|---|---|---|---|")
    our_masking([np.zeros(1)] * 3), flower_masking([np.zeros(1)] * 3)  # loads both libraries
    for case in ((3, 200), (10, 200), (10, 1000)):
        against_flower(*case)
    print("\n| A whole sum | Masked | Unmasked | Added per site |\n|---|---|---|---|")
    sync = disk_sync_seconds()
    whole_sums()
    print("\n| Other costs | Time |\n|---|---|")
    at_scale()
    print(f"| One fsync on this disk | {sync * 1e3:.2f} ms |")
