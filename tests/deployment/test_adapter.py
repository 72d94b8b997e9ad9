"""Flower's private parts stay in one place, and its outside calls stay off."""

import pkgutil
import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor, wait
from importlib import import_module, metadata
from operator import methodcaller
from pathlib import Path

import pytest

from esnfed_deploy import adapter
from esnfed_deploy.adapter.control import APP_FOLDER
from esnfed_deploy.adapter.superlink import SuperLink

PACKAGES = ["cli", "client", "core", "deploy", "protocols", "server", "simulations"]
PRIVATE_IMPORT = re.compile(r"^\s*(from|import) flwr(?!\.(app|clientapp|serverapp) import)\b", re.MULTILINE)


def test_only_the_adapter_imports_flowers_private_modules():
    folders = [Path(import_module(f"esnfed_{name}").__file__).parent for name in PACKAGES]
    files = [file for folder in folders for file in folder.rglob("*.py")]
    importers = {file.parent for file in files if PRIVATE_IMPORT.search(file.read_text())}
    assert importers == {Path(adapter.__file__).parent}


def test_the_public_paths_are_the_fleet_api():
    for module in pkgutil.iter_modules(adapter.__path__):
        import_module(f"{adapter.__name__}.{module.name}")
    assert "/v1/fleet/pull-messages" in adapter.superlink.FLEET_PATHS
    assert all(path.startswith("/v1/fleet/") for path in adapter.superlink.FLEET_PATHS)


@pytest.mark.parametrize("launcher", ["esnfed_deploy.node", "esnfed_simulations.network"])
def test_telemetry_is_off_even_if_the_environment_turns_it_on(launcher):
    code = f"import {launcher}; from flwr.supercore import telemetry; print(telemetry.FLWR_TELEMETRY_ENABLED)"
    environment = {"FLWR_TELEMETRY_ENABLED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "0\n"


def test_the_flower_app_has_the_projects_version():
    app = tomllib.loads((APP_FOLDER / "pyproject.toml").read_text())
    assert app["project"]["version"] == metadata.version("esnfed-flower")


@pytest.mark.parametrize("call", [("get_object", 1, "id"), ("store_object", 1, "session", "id", b"")])
def test_objects_are_touched_only_under_the_lock_that_messages_take_first(call):
    state = SuperLink()._state
    with ThreadPoolExecutor(1) as pool:
        with state.lock:
            touching = pool.submit(methodcaller(*call), state)
            assert not wait([touching], timeout=0.2).done
        assert not touching.result()
