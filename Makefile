PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The pinned versions have no wheels for Python 3.15 and later, which therefore take the newest.
PINS = $(shell $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 15))' && echo --constraint constraints.txt)
INSTALL = $(BIN)/python -m pip install --quiet $(PINS)

.PHONY: demo test test-apart test-quick lint manual notebooks benchmarks gpu-check gpu-wheels

demo: $(VENV)/.core
	$(BIN)/interp sweep --out runs/demo

test: lint manual test-apart
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-apart: $(VENV)/.apart
	PYTHONPATH=$(VENV)/apart OMP_NUM_THREADS=1 $(BIN)/pytest tests/interp/test_mistral.py tests/interp/test_quantised.py -k "test_mistral or torchao"

test-quick: $(VENV)/.dev
	HF_HUB_OFFLINE=1 OMP_NUM_THREADS=1 $(BIN)/pytest --tier quick --quiet --numprocesses 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

manual: $(VENV)/.dev
	$(BIN)/mkdocs build

NOTEBOOKS ?= notebooks/*.ipynb

notebooks: $(VENV)/.dev
	$(BIN)/python notebooks/execute.py $(NOTEBOOKS)

BENCHMARKS ?= capture hybrids sweep sweep_fits sweep_penalties store large_sweep generation patching bootstrap attention_probe long_texts dictionary dominance streaming sycophancy negation self_judgment forecasting persona

benchmarks: $(VENV)/.peers
	set -e; for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python -m benchmarks.$$name; done

# This installs nothing. It takes the PYTHON that was named, or else that of a finished .venv, or else python3.
GPU_PYTHON := $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(VENV)/.core)),$(BIN)/python,$(PYTHON))
DEVICE ?= cuda

gpu-check:
	$(GPU_PYTHON) -m benchmarks.gpu --device $(DEVICE) $(if $(STEPS),--steps $(STEPS))

# What a GPU image tends to lack, or to have too old. gpu-check uses each only if it must.
WHEELS := accelerate annotated-types beartype chardet charset-normalizer clevercsv click concept-erasure et-xmlfile filelock \
	gguf openpyxl peft pooch pydantic pydantic-core rapidfuzz transformers trl typing-extensions typing-inspection
WHEELS_FOR ?= --python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64

gpu-wheels:
	rm -rf .wheels
	$(GPU_PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --constraint constraints.txt $(WHEELS_FOR) --dest .wheels $(WHEELS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.core

# Off the path of all else: torchao prints whenever a model is imported, and mistral-common asks for an older NumPy.
$(VENV)/.apart: $(VENV)/.dev
	$(INSTALL) --no-deps --upgrade --target $(VENV)/apart torchao mistral-common pycountry pydantic-extra-types tiktoken
	touch $@

$(VENV)/.peers: $(VENV)/.dev
	$(INSTALL) lmprobe probelab
	touch $@
