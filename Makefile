PYTHON ?= python3
BIN := .venv/bin
# Compiling every module of the extras takes minutes, so only those in use are, on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint docs soak bench

run: .venv/base-installed
	$(BIN)/tracker launch

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cog -P --check docs/*.md

docs: .venv/dev-installed
	$(BIN)/cog -P -r docs/*.md

soak: .venv/dev-installed
	$(BIN)/pytest -n 2 tests/team/soak.py

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base-installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv (the first time, this takes a few minutes)"
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/dev-installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv, with every extra and the test tools"
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@touch $@ .venv/base-installed
