PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint lock

run: .venv/.core
	$(BIN)/python examples/run.py --gin_files=gin/cpo.gin

test: .venv/.test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The lock files list every dependency, so pip has nothing to resolve.
.venv/.core .venv/.test: .venv/.%: requirements/%.txt setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-deps -r $< -e .
	touch $@

# Needs uv. The core pins are a subset of the test pins.
LOCK := uv pip compile setup.py --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make lock'
lock:
	$(LOCK) --extra test -o requirements/test.txt
	$(LOCK) --constraint requirements/test.txt -o requirements/core.txt
