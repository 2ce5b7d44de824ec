# The first Python 3.11 or newer that can make a venv. Choose another with `make PYTHON=...`.
# The system's comes first, because it is built with optimizations and pyenv's is not.
PYTHON ?= $(shell for python in /usr/bin/python3 python3 python3.13 python3.12 python3.11; do \
	$$python -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
	&& echo $$python && break; done)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

export AWS_EC2_METADATA_DISABLED := true
export DAGSTER_DISABLE_TELEMETRY := true
# Otherwise each process that a test or a benchmark starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui lint test test-slow test-floors bench postgres test-programs
.NOTPARALLEL:

demo: postgres
	$(BIN)/retention demo

ui: postgres
	$(BIN)/retention demo --ui

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint postgres
	$(BIN)/pytest -n 3 --dist worksteal -m "not slow"

# The browser, Celery, dg, and the chaos test with a standby.
test-slow: .venv/.installed-dev postgres
	$(BIN)/pytest -n 2 -m slow

# The command line's tests, with the lowest version of each dependency that pyproject.toml allows.
FLOORS ?= .venv/floors
test-floors: .venv/.installed-dev postgres
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --system-certs --python $(FLOORS) --resolution lowest-direct -r pyproject.toml \
		--reinstall-package retention-assets .
	$(BIN)/uv pip install --quiet --system-certs --python $(FLOORS) --constraint constraints.txt pytest
	$(FLOORS)/bin/pytest tests/cli tests/production tests/restore/test_commands.py \
		tests/query/test_query.py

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
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --constraint constraints.txt \
		--editable '.[dev,celery]'
	@touch $@ .venv/.installed
