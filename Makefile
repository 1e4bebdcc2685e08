PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs bench fuzz test-windows test-install

demo: .venv/.runtime
	$(BIN)/cursorkit demo

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict toolkit
	$(BIN)/pytest -q -n auto

docs: .venv/.dev
	$(BIN)/python -m tests.generated_docs

bench: .venv/.dev
	$(BIN)/python -m tests.bench $(ARGS)

fuzz: .venv/.dev
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

test-windows:
	bash tests/platforms/wine.sh $(ARGS)

test-install: .venv/.dev
	bash tests/platforms/install.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/.runtime
