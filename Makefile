PYTHON ?= python3
BIN := .venv/bin
# uv finds or downloads the Python of .python-version. Without a uv on the path, one is installed into .uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)

.PHONY: install demo test test-extended test-slow lint bench constraints

install: .venv/installed

.uv/bin/uv:
	$(PYTHON) -m venv .uv && .uv/bin/pip install --quiet uv || $(PYTHON) -m pip install --quiet --upgrade --target .uv uv

.venv/installed: pyproject.toml constraints.txt .python-version | $(filter .uv/%,$(UV))
	$(BIN)/python --version 2>/dev/null | grep -qF " $$(cat .python-version)." || $(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev,cluster,onnx]'
	$(BIN)/python -c 'from trainers.kernel.library import load_kernel; load_kernel()'
	touch $@

constraints: | $(filter .uv/%,$(UV)) ## Pin the latest release of every library
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate \
		--python-version $$(cat .python-version) --output-file constraints.txt pyproject.toml

demo: install
	$(BIN)/sweeper run experiments/digits.yaml

test: install
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile

test-extended: install
	$(BIN)/pytest -q --numprocesses 2 --dist loadfile -m "extended and not slow"

test-slow: install
	$(BIN)/pytest -q -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install | $(filter .uv/%,$(UV))
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks $(JOBS)

-include docker/cluster.mk
