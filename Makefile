# The first Python 3.11 or newer on PATH. Choose another with `make PYTHON=...`.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

export AWS_EC2_METADATA_DISABLED := true
export DAGSTER_DISABLE_TELEMETRY := true

.PHONY: demo ui test bench postgres test-programs
.NOTPARALLEL:

demo: postgres
	$(BIN)/retention demo

ui: postgres
	$(BIN)/retention demo --ui

test: .venv/.installed-dev postgres
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

bench: .venv/.installed-dev postgres
	$(BIN)/python -m benchmarks

postgres: .venv/.installed
	@$(BIN)/python -m scripts.install

test-programs: .venv/.installed-dev
	$(BIN)/python -m scripts.install --all

# pip is the last thing that venv writes, so an interrupted one is made again.
$(BIN)/pip:
	$(or $(PYTHON),$(error Found no Python 3.11 or newer: install one, or set PYTHON)) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev,celery]'
	@touch $@ .venv/.installed
