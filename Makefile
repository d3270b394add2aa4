PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests of a file share its federation, so a file stays with one worker.
# tests/conftest.py orders the files.
SIDE_BY_SIDE ?= -n 2 --dist loadfile --no-loadscope-reorder
# On Linux, PyPI's torch brings 5 GB of CUDA along. Without an NVIDIA GPU, the demo takes a CPU build.
TORCH_INDEX ?= $(shell [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null && echo https://download.pytorch.org/whl/cpu)
# Else each of the hundreds of processes that the tests start would compile sarto again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all quick lint docs install

demo: $(VENV)/.sarto  ## Train on scikit-learn's digits
	$(BIN)/sarto run

test: install  ## The tests that are not marked exhaustive
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not exhaustive"

test-all: install  ## Every test
	$(BIN)/python -m pytest $(SIDE_BY_SIDE)

quick: install  ## The tests that are not marked slow
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install  ## Build the manual into site/, and check its links
	$(BIN)/mkdocs build

install: $(VENV)/.sarto-dev

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sarto needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.sarto: pyproject.toml | $(BIN)/python
ifneq ($(TORCH_INDEX),)
	$(BIN)/python -m pip install --retries 0 --no-deps --index-url $(TORCH_INDEX) torch torchvision \
		|| echo "No CPU build of torch could be fetched, so PyPI's larger one is taken."
endif
	$(BIN)/python -m pip install -e .
	@touch $@

$(VENV)/.sarto-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	@touch $@ $(VENV)/.sarto
