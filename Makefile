# Needs only Python 3.11 or later and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-oldest lint docs examples

demo: .venv/has-package
	$(BIN)/pymars fit examples/concrete.csv --target compressive_strength --max-degree 2

test: .venv/has-extra-test
	$(BIN)/pytest -n auto --dist loadfile

# Needs Python 3.11 or 3.12. The test tools have no floors, so they are installed afterwards.
test-oldest: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/oldest
	$(BIN)/uv pip install --quiet --python build/oldest --resolution lowest-direct -e ".[dask,onnx]"
	$(BIN)/uv pip install --quiet --python build/oldest -e ".[test]"
	build/oldest/bin/pytest

lint: .venv/has-extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy src

docs: .venv/has-extra-docs
	$(BIN)/mkdocs build --strict

# Rewrites the output and the pictures that the README and the manual show.
examples: .venv/has-extra-test
	$(BIN)/pytest tests/test_docs.py --rewrite-docs

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
