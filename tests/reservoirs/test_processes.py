"""What only a fresh process can show: imports, the compiled cache, other processors and memory."""

import os
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import numba
import numpy as np
import pytest

import esnfed_core
from esnfed_core.reservoir import warm_up
from esnfed_core.reservoir.compiler import compiled
from esnfed_core.reservoir.settings import ReservoirSettings

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **environment):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("esnfed_core", "numpy"), ("esnfed_core.reservoir.settings", "numba scipy networkx")],
)
def test_imports_are_light(module, heavy):
    assert not set(heavy.split()) & set(python("-c", f"import sys, {module}; print(*sys.modules)").split())


def test_every_exported_name_exists():
    assert all(getattr(esnfed_core, name) for name in dir(esnfed_core))


def test_the_version_is_the_packages():
    assert esnfed_core.__version__ == version("esnfed-flower")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_that_was_cut_short_is_made_again(tmp_path, monkeypatch, suffix):
    def build():
        def double(number):
            return 2 * number

        return compiled(numba.int64)(double)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    build()
    for length in (0, 40):
        (path,) = tmp_path.rglob(f"*.{suffix}")
        path.write_bytes(path.read_bytes()[:length])
        assert build()(2) == 4
        assert build().stats.cache_hits


def test_training_memory_does_not_grow_with_the_rows():
    reservoir, peaks = ReservoirSettings(size=100).build(1), []
    warm_up()
    for rows in (100_000, 400_000):
        inputs, groups = np.random.default_rng(0).normal(size=(rows, 1)), np.zeros(rows, np.int64)
        tracemalloc.start()
        reservoir.grams(inputs, [0, rows], inputs, groups, 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Storing Z would add 245 MB.
    assert peaks[1] < peaks[0] + 30e6


@pytest.mark.slow
def test_processes_that_start_together_compile_once(tmp_path):
    script = (
        "from esnfed_core.reservoir import kernel as k, products as p;"
        "print(sum(len(f.stats.cache_misses) for f in (k.advance, p.project, p._add_rows)))"
    )
    with ThreadPoolExecutor(3) as pool:
        misses = pool.map(lambda _: int(python("-c", script, NUMBA_CACHE_DIR=str(tmp_path))), range(3))
        assert sum(misses) == 3


@pytest.mark.slow
def test_it_runs_with_nowhere_to_write(tmp_path):
    # A file in a folder's place stops even root from writing there.
    shutil.copytree(
        ROOT / "esnfed_core", tmp_path / "esnfed_core", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = tmp_path / "esnfed_core/reservoir/__pycache__"
    blocked.touch()
    script = (
        "from esnfed_core.reservoir import kernel; print(kernel.__file__, kernel.advance.stats.cache_path)"
    )
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert python("-c", script, cwd=tmp_path, **nowhere) == f"{blocked.with_name('kernel.py')} None"


@pytest.mark.slow
def test_the_states_are_right_on_a_processor_without_wide_vectors(tmp_path):
    tests = str(Path(__file__).with_name("test_states.py"))
    python("-m", "pytest", "-qx", tests, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
