PYTHON ?= python3
# The release that development is pinned to. `make test TORCH=torch==2.11.0` takes another.
TORCH ?= torch==2.13.0
# Of every search in the tests, so that a run can be repeated.
SEED ?= 1
BIN := .venv/bin

.PHONY: demo test quick test-cuda gpu-wheels gpu-check lint setup

# Two of the kernels are wrong on purpose, hence --exit-zero.
demo: setup
	@echo "cuda_matmul and triton_norm pass allclose on their own inputs. Are they right?"
	@$(BIN)/kerneljudge run examples/demo --seed 1 --allow-disturbed --exit-zero

test: setup
	$(BIN)/pytest -q -n 2 --kerneljudge-seed=$(SEED)

quick: setup
	$(BIN)/pytest -q -n 2 --kerneljudge-seed=$(SEED) -m "not slow"

test-cuda: setup
	$(BIN)/pytest -q -m cuda

# Where there is a network: what `gpu-check` needs beside PyTorch, into build/wheels.
gpu-wheels:
	$(PYTHON) benchmarks/gpu_wheels.py download $(ARGS)

# Needs no network. It runs in .venv if there is one, and else in $(PYTHON), which it leaves as it is.
gpu-check: CHECKED = $(or $(wildcard $(BIN)/python),$(PYTHON))
gpu-check:
	$(CHECKED) benchmarks/gpu_wheels.py install
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)/build/site$${PYTHONPATH:+:$$PYTHONPATH}" \
		PATH="$$PATH:$(CURDIR)/build/site/bin" $(CHECKED) benchmarks/gpu_check.py $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev,agent,cluster,cuda,onnxruntime,triton]"
	touch $@
