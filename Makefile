PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest

.PHONY: demo test test-oldest lint bench

demo: .venv/product
	$(BIN)/streampca run pipelines/usarrests.yaml

test: .venv/dev
	$(BIN)/pytest -n auto

test-oldest: $(OLDEST)/dev
	$(OLDEST)/bin/pytest -n auto $(TESTS)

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

# pip cannot choose the lowest versions, and uv can.
$(OLDEST)/dev: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable '.[dev]'
	touch $@
