# `make demo` and `make test` set up everything that they need.
PYTHON ?= python3
BIN := .venv/bin
export OMP_NUM_THREADS ?= 1

.PHONY: demo test lint cases sweeps bench test-matrix test-install invisibility clean

.venv/.demo: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q torch==2.13.0 -e .
	touch $@

.venv/.dev: .venv/.demo
	$(BIN)/python -m pip install -q torch==2.13.0 -e '.[dev]'
	touch $@

demo: .venv/.demo
	$(BIN)/torchport run examples/train_cuda.py

test: .venv/.dev
	$(BIN)/pytest -q -n 2 tests/plain
	$(BIN)/torchport sim $(BIN)/pytest -q -n 2 tests/simulated tests/contract

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The targets below take long, and most download packages or models.

RUN_CASES := PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tests/cases/run_programs.py

cases: .venv/.dev
	$(BIN)/python -m pip install -q accelerate skorch pandas psutil sentencepiece
	$(RUN_CASES) tests/cases/programs -- torchport run --device sim
	$(RUN_CASES) tests/cases/programs -- torchport run --device cpu
	$(RUN_CASES) tests/cases/programs -- torchport sim --torch 2.4 torchport run --device mps
	$(RUN_CASES) tests/cases/written_for_mps -- torchport run --device sim
	$(RUN_CASES) tests/cases/reports_mps -- torchport run --device sim --written-for mps
	$(RUN_CASES) tests/cases/more_programs -- torchport run --device sim

sweeps: .venv/.dev
	$(BIN)/torchport sim $(BIN)/python tools/sim_opinfo.py
	$(BIN)/python tools/sim_exits.py
	$(BIN)/python tools/opinfo_run.py --samples 4
	$(BIN)/python tools/opinfo_run.py --dtype float64 --modes run
	$(BIN)/python tools/verify_bugs.py
	$(BIN)/torchport sim $(BIN)/python tools/verify_mutations.py
	$(BIN)/python tools/check_fixed_packages.py build/fixed-packages

bench: .venv/.dev
	$(BIN)/python -m pip install -q --no-deps --upgrade --target build/peers mpsify==0.2.0
	PYTHONPATH=build/peers $(BIN)/python benchmarks/bench.py

test-matrix:
	tools/test_matrix.sh

test-install: .venv/.dev
	tools/test_install.sh

invisibility: .venv/.dev
	$(BIN)/python tools/invisibility.py

clean:
	rm -rf .venv .venv-* build dist
