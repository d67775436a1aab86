PYTHON ?= python3
BIN := .venv/bin
# Compiling every module of the extras takes minutes, so only those in use are, on first import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all test-browser test-installs test-floors lint docs soak bench

# Who is left behind on real people's votes, and which remedy helps: one table and one picture.
run: .venv/base-installed
	$(BIN)/tracker launch remedies > /dev/null
	$(BIN)/tracker compare remedies --experiment remedies --table settings --plot remedies.png
	@echo "Next: source .venv/bin/activate, and then try tracker report remedies, tracker ui or tracker --help"

test: lint
	$(BIN)/pytest -n 3 --dist worksteal

# Also the slow tests, which repeat others on the second database or with more seeds.
test-all: lint
	$(BIN)/pytest -n 2 --dist worksteal --slow

# The report and MLflow's pages, in Chromium.
test-browser: .venv/dev-installed
	$(BIN)/pytest tests/browser/pages.py tests/browser/live_chart.py

test-installs: .venv/dev-installed
	$(BIN)/pytest tests/installs.py

# The landscape tests, with each dependency at the lowest version that pyproject.toml allows.
test-floors: .venv/dev-installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/floors
	$(BIN)/uv pip install --quiet --python .venv/floors --resolution lowest-direct \
		--editable '.[postgres]' 'hypothesis>=6.130' 'openpyxl>=3.1' 'pytest>=8.3' 'pytest-xdist>=3.6'
	.venv/floors/bin/pytest -n 2 tests/engine tests/kinds/landscape tests/specs tests/mirror \
		tests/execution/test_launch.py

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cog -P -I . --check docs/*.md docs/reference/*.md

docs: .venv/dev-installed
	$(BIN)/cog -P -I . -r docs/*.md docs/reference/*.md

soak: .venv/dev-installed
	$(BIN)/pytest -n 2 tests/store/soak.py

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
