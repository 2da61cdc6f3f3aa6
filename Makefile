PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/product
	$(BIN)/streampca run pipelines/usarrests.yaml

test: .venv/dev
	$(BIN)/pytest -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench:
	$(PYTHON) -m benchmarks $(SUITES)

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: .venv/product
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
