PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests import little of what is installed, so compiling all of it would be wasted.
INSTALL ?= $(BIN)/python -m pip install --no-compile
# Three processes keep two cores busy, since many tests wait. tests/support/tiers.py sets the order.
PYTEST := $(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder
# The tests start many processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-quick lint docs test-local

run: $(VENV)/.run
	$(BIN)/python -m flows.refund $(ARGS)

test: lint test-all

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/.dev
	$(PYTEST) -m quick $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/api_reference.py --check

docs: $(VENV)/.dev
	$(BIN)/python scripts/api_reference.py

# LocalJudge needs torch and a model download, so it has an environment of its own.
test-local: .venv-local/.local
	.venv-local/bin/pytest -m local $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable '.[dev]'
	@touch $@ $(VENV)/.run

.venv-local/.local: pyproject.toml
	$(PYTHON) -m venv .venv-local
	.venv-local/bin/python -m pip install --quiet torch==2.13.0 --editable '.[dev,local]'
	@touch $@
