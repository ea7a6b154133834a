PYTHON ?= python3
VENV ?= .venv
JAX ?= jax
BIN := $(VENV)/bin

.PHONY: install demo test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]" "$(JAX)"
	touch $@

demo: install
	$(BIN)/metalearn train --flagfile=experiments/demo.flags --workdir=runs/demo

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
