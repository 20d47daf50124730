PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint notebooks benchmarks

demo: $(VENV)/.core
	$(BIN)/interp sweep --out runs/demo

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

NOTEBOOKS ?= notebooks/*.ipynb

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/execute.py $(NOTEBOOKS)

BENCHMARKS ?= capture sweep store large_sweep generation bootstrap attention_probe streaming sycophancy self_judgment forecasting persona

benchmarks: $(VENV)/.peers
	set -e; for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python -m benchmarks.$$name; done

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.core

$(VENV)/.peers: $(VENV)/.dev
	$(INSTALL) lmprobe probelab
	touch $@
