# `make demo` and `make test` set up everything that they need.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NEWEST := $(shell sed -n 's/^NEWEST_TESTED_TORCH.*(\([0-9]*\), \([0-9]*\))/\1.\2/p' src/torchport/core/releases.py)
RELEASES ?= 2.9 2.13 2.14 $(NEWEST)
ifeq ($(shell uname),Darwin)
# The newest tested release that this Python has a build of. The 99 admits its patch releases.
TORCH ?= torch<=$(NEWEST).99
else
TORCH ?= torch==2.13.0
endif
DEVICE ?= sim
export OMP_NUM_THREADS ?= 1

.PHONY: demo test test-slow test-short test-newest releases lint idioms semantics hazards faults more-faults sharding like-a-mac fix-cases cases triton cuda-cases cuda-for-mac sweeps bench test-install invisibility clean

$(VENV)/.demo: pyproject.toml src/torchport/core/releases.py
	tools/make_venv.sh '$(PYTHON)' $(VENV)
	$(BIN)/python -m pip install -q --upgrade '$(TORCH)' -e .
	touch $@

$(VENV)/.dev: $(VENV)/.demo
	$(BIN)/python -m pip install -q '$(TORCH)' -e '.[dev]'
	touch $@

demo: $(VENV)/.demo
	$(BIN)/torchport run examples/train_cuda.py

# The tests start hundreds of processes, which would each compile the source where Python writes no bytecode.
test: $(VENV)/.dev
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n 2 tests/plain
	$(BIN)/torchport sim $(BIN)/pytest -q -n 2 --dist worksteal tests/simulated tests/contract

test-slow: $(VENV)/.dev
	$(BIN)/torchport sim $(BIN)/pytest -q -n 2 -m slow tests/simulated

# What a new release of torch is most likely to break.
test-short: $(VENV)/.dev
	$(BIN)/torchport run --device cpu examples/train_cuda.py
	$(BIN)/pytest -q -n 2 tests/plain/redirect tests/plain/removed
	$(BIN)/torchport sim $(BIN)/pytest -q -n 2 tests/contract tests/simulated/redirect/test_cases.py tests/simulated/removed

test-newest:
	$(MAKE) test-short VENV=.venv-newest TORCH=--requirement=requirements-newest.txt

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The targets below take long, and most download packages or models.

RUN_CASES := PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tests/cases/run_programs.py

idioms: $(VENV)/.dev
	$(BIN)/torchport run --device $(DEVICE) tests/cases/run_cases.py tests/cases/idioms

# The cases that docs/differences.md lists are expected to fail. torchvision's run if it is installed.
semantics: $(VENV)/.dev
	$(BIN)/python tools/check_semantics.py sim cpu

hazards: $(VENV)/.dev
	$(BIN)/python -m pip install -q accelerate
	JOBS=1 $(RUN_CASES) tests/cases/mac_hazards -- torchport run --device $(DEVICE)
	JOBS=1 $(RUN_CASES) tests/cases/reports_mps_2026 -- torchport run --device $(DEVICE) --written-for mps

faults: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tests/cases/run_faults.py tests/cases/hard_faults/planted.py

# Not all of these are found: docs/measurements.md has the score.
more-faults: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tests/cases/run_faults.py tests/cases/hard_faults/later.py

sharding: export GLOO_SOCKET_IFNAME ?= $(if $(filter Darwin,$(shell uname)),lo0,lo)
sharding: $(VENV)/.dev
	set -e; for device in $(DEVICE) cpu; do \
		$(BIN)/torchport run --device $$device tests/cases/run_cases.py tests/cases/semantics sharding.; \
		JOBS=1 $(RUN_CASES) tests/cases/sharding -- torchport run --device $$device --gpus 2; \
		$(BIN)/torchport run --device $$device --gpus 2 tests/cases/run_ranks.py tests/cases/on_ranks; \
	done

# These programs state what torch 2.13 and 2.14 do on a Mac, without `run`.
like-a-mac: $(VENV)/.dev
	$(RUN_CASES) tests/cases/like_a_mac -- torchport sim python

fix-cases: $(VENV)/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tests/cases/run_fix.py tests/cases/fix

cases: $(VENV)/.dev hazards like-a-mac
	$(BIN)/python -m pip install -q accelerate skorch pandas psutil sentencepiece
	$(RUN_CASES) tests/cases/programs -- torchport run --device sim
	$(RUN_CASES) tests/cases/programs -- torchport run --device cpu
	$(RUN_CASES) tests/cases/programs -- torchport sim --torch 2.4 torchport run --device mps
	$(RUN_CASES) tests/cases/written_for_mps -- torchport run --device sim
	$(RUN_CASES) tests/cases/reports_mps -- torchport run --device sim --written-for mps
	$(RUN_CASES) tests/cases/more_programs -- torchport run --device sim
	$(RUN_CASES) tests/cases/repo_walls -- torchport run --device sim

triton: $(VENV)/.dev
	$(BIN)/torchport sim $(BIN)/pytest -q tests/simulated/kernels/triton_engine tests/simulated/kernels/triton_package
	for device in $(DEVICE) cpu; do \
	  $(RUN_CASES) tests/cases/kernels_in_libraries -- torchport run --device $$device && \
	  PYTHONPATH=tests $(BIN)/torchport run --quiet --device $$device -m generated_kernels compare || exit 1; \
	done

# Each program compiles its own extension.
cuda-cases: $(VENV)/.dev
	$(BIN)/torchport sim $(BIN)/pytest -q tests/simulated/kernels/cuda_cpp/slow_packages.py
	$(RUN_CASES) tests/cases/kernels_cuda -- torchport run --device $(DEVICE)
	$(RUN_CASES) tests/cases/kernels_cuda -- torchport run --device cpu

cuda-for-mac: $(VENV)/.dev
	$(BIN)/python -m pip install -q --no-deps --upgrade --target build/zig ziglang==0.17.1
	$(BIN)/python -m pip download -q --no-deps --only-binary=:all: --platform macosx_14_0_arm64 -d build/mac '$(TORCH)'
	PYTHONPATH=build/zig $(BIN)/python tools/cuda_for_mac.py $$(ls -t build/mac/torch-*.whl | head -1)

sweeps: $(VENV)/.dev test-slow
	GONE_NAMES_STEP=1 $(BIN)/torchport sim $(BIN)/pytest -q -n 2 tests/simulated/compat/test_gone_names.py
	$(BIN)/torchport sim $(BIN)/python tools/sim_opinfo.py
	$(BIN)/python tools/sim_exits.py
	$(BIN)/python tools/opinfo_run.py --samples 4
	$(BIN)/python tools/opinfo_run.py --dtype float64 --modes run
	$(BIN)/python tools/verify_bugs.py
	$(BIN)/torchport sim $(BIN)/python tools/verify_mutations.py
	$(BIN)/python tools/check_fixed_packages.py build/fixed-packages

bench: $(VENV)/.dev
	$(BIN)/python -m pip install -q --no-deps --upgrade --target build/peers mpsify==0.2.0
	PYTHONPATH=build/peers $(BIN)/python benchmarks/bench.py

releases:
	tools/test_releases.sh $(RELEASES)

test-install: $(VENV)/.dev
	tools/test_install.sh

invisibility: $(VENV)/.dev
	$(BIN)/python tools/invisibility.py

clean:
	rm -rf .venv .venv-* build dist
