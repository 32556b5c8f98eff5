PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda13
BIN := $(VENV)/bin

.PHONY: venv demo test lint bench gpu

venv: $(VENV)/.installed

demo: venv
	$(BIN)/python examples/imagenet.py $(if $(DATA),"$$DATA")

test: $(VENV)/.installed-test
	$(BIN)/pytest

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/imagenet.py "$${DATA:?give DATA=folder}"

gpu: $(VENV)/.installed-test $(VENV)/.installed-bench $(VENV)/.installed-$(CUDA)
	$(BIN)/pytest -m "gpu or gpu_actors"
	$(BIN)/python benchmarks/gpu.py "$${DATA:?give DATA=folder}"

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
