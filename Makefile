PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8
export PATH := $(abspath $(BIN)):$(PATH)
# uv compiles no bytecode, so with this set each launch would compile JAX's source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint lock

run: .venv/.core
	$(BIN)/python examples/run.py --gin_files=gin/cpo.gin

test: .venv/.test .venv/.reverb
	$(PYTEST) -m 'not slow'

test-all: .venv/.test .venv/.reverb
	$(PYTEST)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv==0.13.15

# The lock files list every dependency, so uv has nothing to resolve.
.venv/.core .venv/.test: .venv/.%: requirements/%.txt setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps -r $< -e .
	touch $@

# Status 2 says that there is no server for this machine. Its tests then skip.
.venv/.reverb: .venv/.test
	$(BIN)/acmelike install-reverb || test $$? = 2
	touch $@

# The core pins are a subset of the test pins.
LOCK := $(BIN)/uv pip compile setup.py --quiet --universal --python-version 3.11 \
	--no-annotate --custom-compile-command 'make lock'
lock: | $(BIN)/uv
	$(LOCK) --extra test -o requirements/test.txt
	$(LOCK) --constraint requirements/test.txt -o requirements/core.txt
