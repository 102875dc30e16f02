PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.radscribe-installed
LINKS := build/links

.PHONY: install links demo test check-versions bench lint types format

install: links

# Editors and mypy cannot follow the package-dir mapping, so they get a tree of links in the installed shape.
links: $(INSTALLED)
	@mkdir -p $(LINKS)/radscribe
	@find -L $(LINKS)/radscribe -maxdepth 1 -type l -exec rm {} +
	@for part in src/* modeling processing dataset_scripts model_cards; do \
		test -e $(LINKS)/radscribe/$${part#src/} || ln -s "../../../$$part" $(LINKS)/radscribe/; done
	@echo "$(abspath $(LINKS))" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/radscribe-links.pth"

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/radscribe demo

test: lint types
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)

check-versions: $(INSTALLED)
	$(BIN)/python tests/compat/check_versions.py

bench: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/first_result.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: links
	$(BIN)/mypy $(LINKS)/radscribe train.py

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
