PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint

demo: .venv/.installed
	$(BIN)/leitner demo

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Python compiles each module at its first import, and most of those in the dependencies are never imported.
# Without cached bytecode, each process that a test starts would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL = $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@
