"""The same apps under `flwr run`, on Flower's own SuperLink with a database, and on its own SuperNode."""

import json

import pytest

from esnfed_deploy.adapter.control import APP_FOLDER
from support.consortium import (
    NAMES,
    Running,
    assert_same_as_local,
    files_holding_planted_value,
    make_job,
    wait_until,
    write_job,
)
from support.stock import StockFlower

pytestmark = pytest.mark.slow

THREE = NAMES[:3]
# Each message to a stock SuperNode costs seconds, so the job asks for few.
SHORT = make_job(validation={"holdout": 0})


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    with (
        Running(folder, THREE) as running,
        StockFlower(folder / "flower", running.hub, running.sites) as stock,
    ):
        stock.start_superlink()
        stock.start_supernode("bank-a", data=running.data("bank-a"))
        running.start_site("bank-b")
        running.start_site("bank-c")
        yield stock, running


@pytest.mark.parametrize("stream", [True, False])
def test_a_stock_supernode_trains_the_same_model(stock, tmp_path, stream):
    flower, running = stock
    running.approve(SHORT)
    job = write_job(tmp_path / "job.toml", SHORT)
    output = flower.run(APP_FOLDER, hub=running.hub.folder, job=job, out=tmp_path, stream=stream)
    assert (tmp_path / "run.json").exists(), output
    assert_same_as_local(tmp_path, SHORT, THREE)
    run = json.loads((tmp_path / "run.json").read_text())["run"]
    wait_until((running.sites["bank-a"].runs / run / "report.html").exists)
    assert b"esnfed" in b"".join(file.read_bytes() for file in flower.folder.glob("state.db*"))
    assert not files_holding_planted_value(flower.folder)
