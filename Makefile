# Every target sets up what it needs in .venv, with uv. Python 3.11 or later must be installed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable
# One worker's idle BLAS threads would spin on the other's core.
SIDE_BY_SIDE := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

.PHONY: demo install test test-slow test-compose test-kubernetes lint

demo: install
	$(BIN)/esnfed demo

install: .venv/.product

test: .venv/.tests
	$(SIDE_BY_SIDE)

test-slow: .venv/.tests
	$(SIDE_BY_SIDE) -m "slow and not compose"

test-compose: .venv/.tests
	$(BIN)/pytest -q -m compose

test-kubernetes: .venv/.tests
	$(BIN)/pytest -q -m kubernetes

lint: .venv/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/.product: pyproject.toml | $(BIN)/uv
	$(INSTALL) .
	$(BIN)/python -c "from esnfed_core.reservoir import warm_up; warm_up(); import esnfed_core.preparation.kernels, esnfed_core.features.ramp_kernels"
	touch $@

.venv/.tests: .venv/.product
	$(INSTALL) ".[llm,reservoirpy,simulation,viz]" --group dev
	touch $@
