# Every target sets up what it needs in .venv/ and build/. The machine supplies Rust, Python and make.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
UV := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
# One profile and one set of features for everything, so that each dependency compiles once.
CARGO_FLAGS := --release --workspace --locked
export PATH := $(BIN):$(PATH)

.PHONY: build demo lint test test-rust test-python test-cluster test-gpu bench-gpu unpack-wheel wheel clean

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.group-%: pyproject.toml | $(VENV)/bin/uv
	$(UV) --group $*
	touch $@

# Puts the command in target/release/, and the package, editable, in .venv/.
build: $(VENV)/.group-build
	cargo build $(CARGO_FLAGS)
	$(BIN)/python tools/install_editable.py

wheel: $(VENV)/.group-build
	maturin build --release --locked --out dist

demo: build
	$(BIN)/python examples/demo/run.py

lint: $(VENV)/.group-test
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	ruff format --check
	ruff check
	mypy

test: lint test-rust test-python

test-rust:
	cargo test $(CARGO_FLAGS)

test-python: build $(VENV)/.group-test
	pytest --numprocesses 2

# Needs root: it installs servers and starts them in namespaces of their own.
test-cluster: build $(VENV)/.group-test
	tests/cluster/run.sh

# These two need no network and no Rust: only the wheel from `make wheel`, and a PYTHON with torch, numpy and pytest.
WHEEL ?= $(shell ls -t dist/shardfeed-*.whl 2>/dev/null | head -1)

unpack-wheel:
	@test -n "$(WHEEL)" || { echo "error: dist/ has no wheel; run 'make wheel', or set WHEEL" >&2; exit 2; }
	rm -rf build/wheel
	$(PYTHON) -m zipfile --extract $(WHEEL) build/wheel

test-gpu: unpack-wheel
	PYTHONPATH=build/wheel $(PYTHON) -m pytest tests/gpu

bench-gpu: unpack-wheel
	PYTHONPATH=build/wheel $(PYTHON) benches/gpu.py

clean:
	rm -rf target build dist $(VENV) python/shardfeed/*.so
