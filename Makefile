PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test bench

install: .venv/installed

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/hilum demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	tests/isolated $(BIN)/pytest

bench: install
	tests/isolated $(BIN)/python -m benchmarks.stages
