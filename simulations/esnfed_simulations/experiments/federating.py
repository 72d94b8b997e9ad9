"""What federating buys on NARMA-10, as test NRMSE."""

import polars as pl

from esnfed_simulations.experiments.series import SEEDS, SeriesTask, medians

STEPS = 10_000
RESERVOIR = {"size": 200, "input_scaling": 0.02}


def sites() -> pl.DataFrame:
    """The same steps, cut among more and more sites."""
    rows = []
    for seed in SEEDS:
        series = SeriesTask.named("NARMA-10", seed, STEPS)
        pooled = series.error(series.train(1, reservoir=RESERVOIR).model)
        for n_sites in (2, 5, 10, 20, 40):
            runs = {
                "one site alone": series.train(1, STEPS // n_sites, reservoir=RESERVOIR),
                "ensemble": series.train(n_sites, reservoir=RESERVOIR, strategy={"name": "ensemble"}),
                "federated": series.train(n_sites, reservoir=RESERVOIR),
            }
            errors = {name: series.error(run.model) for name, run in runs.items()}
            rows.append({"sites": n_sites} | errors | {"pooled": pooled})
    return medians(rows, "sites")


def fedavg() -> pl.DataFrame:
    from esnfed import datasets, federated, topologies

    n_sites, rows = 5, []
    for seed in SEEDS:
        series = SeriesTask.named("NARMA-10", seed, STEPS)
        exact = series.error(series.train(n_sites, reservoir=RESERVOIR).model)
        shares = datasets.partition_iid(series.u[:STEPS], series.y[:STEPS], n_sites, rng=0)
        clients, network = federated.make_shared_clients(topologies.random_reservoir(200, rng=0), shares)
        _, peer = federated.fedavg(clients, network, series.u[STEPS:], series.y[STEPS:], rounds=100)
        for rounds in (1, 3, 10, 30, 100):
            row: dict[str, float] = {"rounds": rounds}
            for name in ("preconditioned", "plain"):
                strategy = {"name": "fedavg", "rounds": rounds, "preconditioned": name != "plain"}
                row[name] = series.error(series.train(n_sites, reservoir=RESERVOIR, strategy=strategy).model)
            rows.append(row | {"esnfed": peer[rounds - 1], "exact ridge": exact})
    return medians(rows, "rounds")
