# graph-gnn does not run on a later Python.
PYTHON ?= $(if $(shell python3.14 -V 2>/dev/null),python3.14,python3)
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, which would each compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint cuda venv

run: $(VENV)/.installed
	$(BIN)/workbench

test: $(VENV)/.installed-dev
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest -q -n 3 --dist loadgroup

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With Python 3.14 or later and torch, transformers, accelerate and pytest. DATA is optional.
cuda:
	$(PYTHON) -m pytest -q tests/training/test_cuda.py tests/training/test_networks.py
	$(PYTHON) -m benchmarks.training --cuda $(if $(DATA),--data $(DATA))

venv: $(BIN)/pip

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/.installed
