PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
# Tests start hundreds of processes, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

# uv is several times as fast as pip, and can choose the lowest versions.
define install
	$(PYTHON) -m venv $(1)
	$(1)/bin/pip install --quiet uv
	$(1)/bin/uv pip install --quiet --python $(1) $(2) --editable '.[dev]'
endef

.PHONY: demo test test-oldest lint bench

demo: .venv/product
	$(BIN)/streampca run pipelines/usarrests.yaml

test: .venv/dev
	$(BIN)/pytest -n auto --dist worksteal

test-oldest: $(OLDEST)/dev
	$(OLDEST)/bin/pytest -n auto --dist worksteal $(TESTS)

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

.venv/dev: pyproject.toml
	$(call install,.venv)
	touch .venv/product $@

$(OLDEST)/dev: pyproject.toml
	rm -rf $(OLDEST)
	$(call install,$(OLDEST),--resolution lowest-direct)
	touch $@
