PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint suite test-long docs bench fuzz test-windows test-install

demo: .venv/.runtime
	$(BIN)/cursorkit demo

test: lint suite

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict toolkit
	$(BIN)/lint-imports --no-logo

suite: .venv/.dev
	$(BIN)/python -m compileall -q toolkit
	$(BIN)/pytest -q -n auto --dist worksteal

test-long: .venv/.dev
	CURSORKIT_TEST_SEQUENCES=2000 CURSORKIT_TEST_ALL_POINTS=1 $(BIN)/pytest -q -n auto -rP \
		tests/machine tests/change/apply/test_crashes.py tests/change/apply/test_other_crashes.py \
		tests/change/apply/test_in_bulk.py

docs: .venv/.dev
	$(BIN)/python -m tools.generated_docs

bench: .venv/.dev
	$(BIN)/python -m tools.bench $(ARGS)

fuzz: .venv/.dev
	$(BIN)/python -m pip install -q atheris
	$(BIN)/python -m tools.fuzz $(ARGS)

test-windows:
	bash tools/platforms/wine.sh $(ARGS)

test-install: .venv/.dev
	bash tools/platforms/install.sh

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]"
	touch $@ .venv/.runtime
