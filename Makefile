PYTHON ?= python3
BIN := .venv/bin
# Without bytecode, every start compiles its imports again wherever Python may not write any.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
# Only the tests use torch, as a reference. pip installs it, so that pip's settings choose the build.
TORCH := torch==2.13.0

.PHONY: run test lint docs pins

run: .venv/product
	$(BIN)/inferpool up examples/pools.yaml

test: .venv
	$(BIN)/pytest

lint: .venv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The generated pool reference and OpenAPI document. A test fails when either is out of date.
docs: .venv
	$(BIN)/python -m scripts.pool_reference
	$(BIN)/python -m scripts.openapi

# Pins every dependency. Add UPGRADE=--upgrade to move to newer releases.
pins: .venv/product
	echo torch | $(BIN)/uv pip compile pyproject.toml --all-extras --group dev --excludes - \
		--universal --python-version 3.11 --no-header --no-annotate --quiet $(UPGRADE) \
		--output-file constraints.txt

.venv/product: pyproject.toml constraints.txt
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(INSTALL) --editable '.[cpu]'
	$(BIN)/python -m compileall -q core operator router worker
	touch $@

.venv/tools: .venv/product
	$(BIN)/pip install --quiet $(TORCH)
	$(INSTALL) --group dev
	touch $@

.PHONY: .venv
.venv: .venv/tools

-include cluster.mk
-include benchmarks/bench.mk
