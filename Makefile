PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

export AWS_EC2_METADATA_DISABLED := true
export DAGSTER_DISABLE_TELEMETRY := true
# Otherwise each process that a test or a benchmark starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui lint test test-slow bench postgres test-programs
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

# The tests that `make test` has no time for.
test-slow: .venv/.installed-dev postgres
	$(BIN)/pytest -n 3 --dist worksteal -m slow

bench: .venv/.installed-dev postgres
	$(BIN)/python -m benchmarks

postgres: .venv/.installed
	@$(BIN)/python -m scripts.install

test-programs: .venv/.installed-dev
	$(BIN)/python -m scripts.install --all

# pip is the last thing that venv writes, so an interrupted one is made again.
$(BIN)/pip: .python-version
	$(if $(shell command -v $(PYTHON)),,$(error Found no $(PYTHON): install it, or set PYTHON))
	$(PYTHON) -m venv --clear .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --constraint constraints.txt \
		--editable '.[dev,celery]'
	@touch $@ .venv/.installed
