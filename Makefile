PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test explore lint check-install

demo: $(VENV)/.base
	$(BIN)/amxsmall demo

test: $(VENV)/.dev
	$(BIN)/pytest -q

# TESTS may name files or folders.
explore: $(VENV)/.dev
	$(BIN)/pytest -q -m hypothesis --hypothesis-profile explore $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/mypy

# WAYS may also name sdist, git and oldest.
WAYS ?= wheel

check-install:
	$(PYTHON) scripts/check_install.py $(WAYS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Installing is also what compiles the C library.
SOURCES := setup.cfg setup.py $(wildcard kernels/*)

$(VENV)/.base: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@ $(VENV)/.base
