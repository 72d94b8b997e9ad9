"""Rounds and whole jobs, beside a stock SuperLink and SuperNodes: 3 sites, 200 nodes, TLS on loopback.

Stock Flower gets the easier task. Its FedAvg is unmasked, and its clients return the readout untouched.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from esnfed_client.guards.policy import Policy
from esnfed_deploy.node import REST_SECONDS
from esnfed_deploy.trial import Trial
from esnfed_protocols.job import Job
from esnfed_simulations.demo import JOB, banks

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.consortium import ESNFED, write_job
from support.stock import StockFlower

NODES = 200
FEW_ROUNDS, MANY_ROUNDS, STOCK_ROUNDS = 10, 310, 3
SETTLING_SECONDS = 3

STOCK_PROJECT = """
[project]
name = "stock"
version = "1.0.0"
[tool.flwr.app]
publisher = "benchmark"
components = { serverapp = "stock:server", clientapp = "stock:client" }
config = { rounds = 1 }
"""
STOCK_APP = f"""
import time
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

server = ServerApp()
client = ClientApp()

@server.main()
def main(grid, context):
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=3, min_available_nodes=3)
    rounds, began = context.run_config["rounds"], time.perf_counter()
    result = strategy.start(grid, ArrayRecord([np.zeros({NODES})]), rounds)
    assert len(result.train_metrics_clientapp) == rounds
    print("seconds a round:", (time.perf_counter() - began) / rounds)

@client.train()
def train(message, context):
    metrics = MetricRecord({{"num-examples": 1, "loss": 0.0}})
    return Message(RecordDict({{"arrays": message.content["arrays"], "metrics": metrics}}), reply_to=message)
"""


def measure_stock(trial: Trial, folder: Path) -> tuple[float, float]:
    """Seconds for a round, and for a one-round run from `flwr run` to its end."""
    app = folder / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text(STOCK_PROJECT)
    (app / "stock.py").write_text(STOCK_APP)
    with StockFlower(folder / "flower", trial.hub, trial.sites) as flower:
        flower.start_superlink()
        for name in trial.sites:
            flower.start_supernode(name)
        while flower.flwr("supernode", "list", "hub", "--format", "json").count('"online"') < len(
            trial.sites
        ):
            time.sleep(1)
        (a_round,) = re.findall(r"seconds a round: (\S+)", flower.run(app, rounds=STOCK_ROUNDS))
        began = time.perf_counter()
        assert "seconds a round" in flower.run(app)
        return float(a_round), time.perf_counter() - began


def train(trial: Trial, folder: Path, **tables: dict[str, object]) -> tuple[float, dict]:
    """Seconds from the command to the model file, and run.json."""
    job = write_job(folder / "job.toml", Job.of(JOB | tables))
    trial.approve(Job.load(job))
    time.sleep(SETTLING_SECONDS)
    began = time.perf_counter()
    subprocess.run(
        [*ESNFED, "train", trial.hub.folder, job, "--out", folder], check=True, capture_output=True
    )
    return time.perf_counter() - began, json.loads((folder / "run.json").read_text())


def measure_round(trial: Trial, folder: Path) -> float:
    """The extra time of a longer run, over its extra rounds."""
    reservoir = {"size": NODES, "spectral_radius": 0.9, "leaking_rate": 0.5, "input_scaling": 0.1}
    few, many = (
        train(trial, folder, reservoir=reservoir, strategy={"name": "fedavg", "rounds": rounds, "l2": 1e-3})[
            1
        ]
        for rounds in (FEW_ROUNDS, MANY_ROUNDS)
    )
    assert many["privacy"]["secure_aggregation"]
    return (many["timings"]["training"] - few["timings"]["training"]) / (many["rounds"] - few["rounds"])


def main(folder: Path) -> None:
    frames = banks(3)
    with Trial(folder, dict.fromkeys(frames, Policy())) as trial:
        stock_round, stock_run = measure_stock(trial, folder)
        trial.start_hub()
        for name, frame in frames.items():
            frame.write_csv(data := folder / f"{name}.csv")
            trial.start_site(name, data=data)
        trial.wait_until_connected()
        first, *later = (train(trial, folder, reservoir={"size": NODES})[0] for _ in range(4))
        our_round = measure_round(trial, folder)
        time.sleep(REST_SECONDS + 2 * SETTLING_SECONDS)
        idle = max(psutil.Process(trial.processes[name].pid).memory_info().rss for name in frames)

    print("| Task | Stock Flower | esnfed-flower | Ratio |\n|---|---|---|---|")
    for task, theirs, ours in (
        ("A FedAvg round; ours is masked", stock_round, our_round),
        ("One stock round; our whole default job", stock_run, statistics.median(later)),
        ("The same, when our sites have been idle", stock_run, first),
    ):
        print(f"| {task} | {theirs:.1f} s | {ours:.3g} s | {theirs / ours:.1f}× |")
    print(f"\nThe largest idle site then holds {idle / 1e6:.0f} MB.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
