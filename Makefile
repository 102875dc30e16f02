PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.radscribe-installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo test test-all check-versions bench gpu-check lint types format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/radscribe demo

test: lint types
	$(PYTEST) -m "not slow and not download" $(PYTEST_ARGS)

test-all: lint types
	$(PYTEST) $(PYTEST_ARGS)

check-versions: $(INSTALLED)
	$(BIN)/python tests/compat/check_versions.py

bench: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/first_result.py
	$(BIN)/python benchmarks/training_data.py

gpu-check: $(INSTALLED)
	$(BIN)/python benchmarks/gpu_check.py $(GPU_CHECK_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: $(INSTALLED)
	$(BIN)/mypy

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
