PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8
MKDOCS := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs
export PATH := $(abspath $(BIN)):$(PATH)
# uv compiles no bytecode, so with this set each launch would compile JAX's source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-all lint docs serve-docs lock

run: .venv/.core
	$(BIN)/python examples/run.py --gin_files=gin/cpo.gin

test: .venv/.test .venv/.reverb
	$(PYTEST) -m 'not slow'

# The contracts and the mathematics, with no whole runs but the smallest.
QUICK := test_architecture.py test_surface.py utils config core loop actors adders \
	networks testing maths/test_maths.py replay/test_tables.py replay/test_queue.py \
	environments/test_contract.py environments/test_wrappers.py datasets/test_reading.py \
	learners/test_contract.py learners/common learners/on_policy/test_ppo.py \
	learners/on_policy/test_step_solver.py runs/test_checkpoints.py \
	experiment/test_training.py
test-quick: .venv/.test
	$(PYTEST) -m 'not slow' $(addprefix tests/,$(QUICK))

test-all: .venv/.test .venv/.reverb
	$(PYTEST)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in site/. A broken link, or a page that the README does not list, fails.
docs: .venv/.test
	$(MKDOCS) build

serve-docs: .venv/.test
	$(MKDOCS) serve --no-strict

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
