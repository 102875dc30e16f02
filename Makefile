PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.radscribe-installed
TYPED := build/typed/radscribe

.PHONY: install demo test bench lint types format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/radscribe demo

test: lint types
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 $(PYTEST_ARGS)

bench: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py $(BENCH_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package-dir mapping, so it reads a tree of links in the installed shape.
types: $(INSTALLED)
	rm -rf $(TYPED) && mkdir -p $(TYPED)
	for part in src/* modeling processing dataset_scripts model_cards; do ln -s "../../../$$part" $(TYPED)/; done
	$(BIN)/mypy $(TYPED) train.py

format: $(INSTALLED)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
