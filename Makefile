PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest

.PHONY: demo test test-reference test-lowest test-windows check docs bench

demo: .venv/installed
	mkdir -p build
	$(BIN)/netcli init specs/penguins.yaml -o build/penguins.safetensors --force
	$(BIN)/netcli train build/penguins.safetensors sample_data/penguins.csv -o build/penguins.safetensors
	$(BIN)/netcli run build/penguins.safetensors sample_data/penguins.csv --keep species | head -5

test: demo .venv/installed-test
	$(BIN)/pytest -n auto -m "not reference"

# Against PyTorch, real MPI ranks, and the public data in $NETCLI_DATA if that is set.
test-reference: .venv/installed-test .venv/installed-reference
	$(BIN)/pytest -n auto -m reference

# The README's examples, the formats and the file lock, with the oldest libraries that are allowed.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest "tests/test_docs.py::test_examples_run[README.md]" \
		tests/test_libraries.py tests/test_files.py tests/data/test_typed_cells.py tests/cli/test_serve.py

# Under Wine, with the Python for Windows that the command in $NETCLI_WINDOWS_PYTHON runs.
test-windows: .venv/installed-test
	.ci/windows

check: .venv/installed-test .venv/installed-check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m docs.reference

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet --editable .
	touch $@

$(LOWEST)/installed: pyproject.toml .ci/lowest.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/constraints.txt --editable ".[report,onnx,serve,sklearn]" openpyxl pytest
	touch $@

# A dependency group of pyproject.toml.
.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --group $*
	touch $@
