"""Hazard models beside their peers: `python benchmarks/hazard.py SECTION [PANEL]`.

PANEL is a Parquet file of listed companies' yearly accounts with the columns firm, year and failed.
The peers are `pip install lightgbm xgboost`. XGBoost's server listens on every address, so run `network`
under `unshare -n`, after `ip link set lo up`.
"""

import multiprocessing
import resource
import socket
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from sklearn.metrics import average_precision_score, roc_auc_score

from esnfed_core import datasets
from esnfed_simulations import simulate

N_SITES, LAST_YEAR = 5, 2011


def job_for(panel, until=LAST_YEAR, **tables):
    inputs = [name for name in panel.columns if name not in ("firm", "year", "failed")]
    data = {"entity": "firm", "time": "year", "inputs": inputs, "target": "failed"}
    return {"data": data, "task": {"kind": "hazard", "event": "next", "until": until}} | tables


def banks(panel):
    return panel.with_columns(bank=pl.col("firm") % N_SITES).partition_by("bank", include_key=False)


def with_changes(panel):
    """What the trees are given: the raw columns, and their changes over one and three years."""
    inputs, table = job_for(panel)["data"]["inputs"], panel
    for lag in (1, 3):
        earlier = panel.select("firm", pl.col("year") + lag, pl.col(inputs).name.suffix(f"_{lag}"))
        table = table.join(earlier, on=["firm", "year"], how="left", maintain_order="left")
        table = table.with_columns(
            (pl.col(name) - pl.col(f"{name}_{lag}")).alias(f"{name}_{lag}") for name in inputs
        )
    return table.drop("firm", "year", "failed").to_numpy()


def accuracy(path, until=LAST_YEAR):
    import lightgbm

    panel, until = pl.read_parquet(path).sort("firm", "year"), int(until)
    later, failed = (panel["year"] > until).to_numpy(), panel["failed"].to_numpy()

    def scores(pds):
        return np.array(
            [measure(failed[later], pds[later]) for measure in (roc_auc_score, average_precision_score)]
        )

    def ours(tables, **more):
        model = simulate(job_for(panel, until, **more), tables).model
        pds = model.predict(panel.drop("failed")).with_columns(pl.col("firm").cast(pl.Int32))
        return scores(pds.sort("firm", "year")["pd_1"].to_numpy())

    columns = with_changes(panel)
    trees = lightgbm.LGBMClassifier(
        n_estimators=300, num_leaves=12, learning_rate=0.03, min_child_samples=50, verbose=-1
    )
    rows = {
        "Federated": lambda: ours(banks(panel)),
        "LightGBM, pooled": lambda: scores(
            trees.fit(columns[~later], failed[~later]).predict_proba(columns)[:, 1]
        ),
        "A bank alone, mean": lambda: np.mean([ours([bank]) for bank in banks(panel)], axis=0),
    }
    for epsilon in (1, 3):
        rows[f"ε = {epsilon}, mean of 5"] = lambda epsilon=epsilon: np.mean(
            [ours(banks(panel), privacy={"epsilon": epsilon}) for _ in range(5)], axis=0
        )
    for name, measure in rows.items():
        print("{:24} AUC {:.3f}  average precision {:.3f}".format(name, *measure()), flush=True)


def _xgboost_server(port):
    from xgboost.federated import run_federated_server

    run_federated_server(N_SITES, port)


def _xgboost_worker(port, rank, bank, ready, seconds):
    import xgboost

    matrix = with_changes(bank)
    ready.wait()
    began = time.perf_counter()
    place = {
        "federated_server_address": f"localhost:{port}",
        "federated_world_size": N_SITES,
        "federated_rank": rank,
    }
    with xgboost.collective.CommunicatorContext(dmlc_communicator="federated", **place):
        settings = {"objective": "binary:logistic", "max_depth": 4, "eta": 0.05, "nthread": 1}
        xgboost.train(settings, xgboost.DMatrix(matrix, bank["failed"].to_numpy()), 200)
    seconds.put(time.perf_counter() - began)


def network(path):
    """Both are timed once their processes are up."""
    if set(psutil.net_if_addrs()) != {"lo"}:
        sys.exit("Run this in a network namespace that has only loopback.")
    panel = pl.read_parquet(path).filter(pl.col("year") <= LAST_YEAR)
    record = simulate(job_for(panel), banks(panel), engine="network").record
    ours = (
        record["timings"]["opening"] + record["timings"]["training"],
        sum(record["bytes"].values()) / N_SITES,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    spawn = multiprocessing.get_context("spawn")
    server, ready, seconds = (
        spawn.Process(target=_xgboost_server, args=(port,)),
        spawn.Barrier(N_SITES),
        spawn.Queue(),
    )
    workers = [
        spawn.Process(target=_xgboost_worker, args=(port, *each, ready, seconds))
        for each in enumerate(banks(panel))
    ]
    before = psutil.net_io_counters().bytes_sent
    for process in (server, *workers):
        process.start()
    theirs = max(seconds.get() for _ in workers), (psutil.net_io_counters().bytes_sent - before) / N_SITES
    for process in (*workers, server):
        process.terminate()
    for name, (took, sent) in {"Ours, masked": ours, "XGBoost, federated": theirs}.items():
        print(f"{name:20} {took:5.1f} s {sent / 1e6:7.1f} MB a site")
    print(f"{theirs[0] / ours[0]:.1f}× as fast, with {theirs[1] / ours[1]:.0f}× fewer bytes")


def _write_panel(folder, n_names):
    for bank in range(N_SITES):
        panel = datasets.make_counterparties(n_names // N_SITES, 40, seed=bank, n_inputs=30).drop(
            "^true_pd.*$"
        )
        panel.with_columns(name=pl.format("{}-{}", pl.lit(bank), "name")).write_parquet(
            folder / f"bank-{bank}.parquet"
        )


def scale(n_names=385_000):
    """Ten million rows of 30 inputs."""
    with tempfile.TemporaryDirectory() as folder:
        writer = multiprocessing.get_context("spawn").Process(
            target=_write_panel, args=(Path(folder), int(n_names))
        )
        writer.start()
        writer.join()
        files = sorted(Path(folder).iterdir())
        inputs = [
            name
            for name in pl.read_parquet_schema(files[0])
            if name not in ("name", "date", "sector", "default")
        ]
        data = {"entity": "name", "time": "date", "inputs": inputs, "target": "default"}
        began = time.perf_counter()
        run = simulate(
            {"data": data | {"categories": {"sector": list(datasets.SECTORS)}}, "task": {"kind": "hazard"}},
            files,
            progress=lambda line: print(f"{time.perf_counter() - began:6.1f} s  {line}"),
        )
        rows = sum(pl.scan_parquet(file).select(pl.len()).collect().item() for file in files)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{rows:,} rows: {time.perf_counter() - began:.0f} s, {peak:.1f} GB, AUC {run.metrics['auc']:.3f}")


if __name__ == "__main__":
    {"accuracy": accuracy, "network": network, "scale": scale}[sys.argv[1]](*sys.argv[2:])
