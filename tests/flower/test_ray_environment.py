"""What Ray would start with. No test here starts it."""

import os
import socket

import pytest

from esnfed_core.errors import EsnfedError
from esnfed_deploy.adapter.simulation import prepare_environment
from esnfed_simulations import simulate
from esnfed_simulations.flower import launcher
from support.samples import NARMA_JOB, narma_frame


@pytest.fixture
def environment(monkeypatch):
    switched_on = {"HOME": "/home/user", "RAY_USAGE_STATS_ENABLED": "1", "FLWR_TELEMETRY_ENABLED": "1"}
    monkeypatch.setattr(os, "environ", switched_on)
    return switched_on


def test_a_ray_of_our_own_is_private_and_calls_nobody(environment, tmp_path):
    prepare_environment("local", tmp_path)
    assert environment["HOME"] == environment["RAY_TMPDIR"] == str(tmp_path)
    assert (tmp_path / "ray_bootstrap_config.yaml").read_text() == "{}"
    assert environment["RAY_USAGE_STATS_ENABLED"] == environment["FLWR_TELEMETRY_ENABLED"] == "0"
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert environment["RAY_AUTH_MODE"] == "token"
    assert environment["XDG_CACHE_HOME"] == "/home/user/.cache"


@pytest.mark.parametrize(
    ("address", "reachable"), [("127.0.0.1:6379", "0"), ("localhost:6379", "0"), ("head.invalid:6379", "1")]
)
def test_only_a_cluster_elsewhere_may_dial_the_driver(environment, tmp_path, address, reachable):
    prepare_environment(address, tmp_path)
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == reachable
    assert "RAY_AUTH_TOKEN" not in environment


def test_an_address_where_nothing_listens_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(launcher, "spawn", None)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(EsnfedError, match="No Ray cluster answers at"):
            simulate(NARMA_JOB, narma_frame(900), sites=3, engine="flower")


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(launcher, "find_spec", lambda name: None)
    with pytest.raises(EsnfedError, match=r"esnfed-flower\[simulation\]"):
        simulate(NARMA_JOB, narma_frame(900), sites=3, engine="flower")
