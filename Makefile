PYTHON ?= python3
# Without cached bytecode, every launch would compile the package again.
unexport PYTHONDONTWRITEBYTECODE
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/rewarm demo

test: .venv/installed
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt -e .
	touch $@

# The peers get an environment of their own, so that they never become something the tests lean on.
.venv-bench/installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -r benchmarks/requirements.txt -e .
	touch $@
