# Every target sets up what it needs in .venv/ and build/. The machine supplies Rust, Python and make.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
UV := $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python
# One profile and one set of features for everything, so that each dependency compiles once.
CARGO_FLAGS := --release --workspace --locked
# Our own crates are tested with overflow checks, and optimised less so that they compile sooner.
checked = --config 'profile.release.package.$1.overflow-checks=true' --config 'profile.release.package.$1.opt-level=1'
# `make wheel static ARCH=aarch64` cross-builds. CONTRIBUTING.md says what that needs.
ARCH ?= $(shell uname -m)
FOREIGN := $(filter-out $(shell uname -m),$(ARCH))
CROSS := $(if $(FOREIGN),--target $(ARCH)-unknown-linux-gnu)
RELEASE := target/$(if $(FOREIGN),$(ARCH)-unknown-linux-gnu/)release
IMAGE_FILES := build/image$(if $(FOREIGN),-$(ARCH))
LINKER := $(if $(FOREIGN),$(ARCH)-linux-gnu-gcc,cc)
CARGO_CROSS := $(CROSS) $(if $(FOREIGN),--config 'target.$(ARCH)-unknown-linux-gnu.linker="$(LINKER)"')
CONTAINERS ?= podman
IMAGE ?= localhost/shardfeed:0.1.0
TRAINER_IMAGE ?= localhost/shardfeed-trainer:0.1.0
CA_ROOTS ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt))
export PATH := $(BIN):$(PATH)
# Without bytecode, every import of torch would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build compile wheel static image trainer-image demo lint test test-rust test-python test-cluster test-install
.PHONY: test-wheel test-aarch64 check-release bench unpack-wheel test-gpu bench-gpu clean

$(VENV)/bin/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/.group-%: pyproject.toml | $(VENV)/bin/uv
	$(UV) --group $*
	touch $@

$(VENV)/oldest $(VENV)/writers $(VENV)/deepspeed: pyproject.toml | $(VENV)/bin/uv
	$(UV) --no-deps --target $@ --group $(@F)
	touch $@

# Puts the command in target/release/, and the package, editable, in .venv/.
build: $(VENV)/.group-build
	cargo build $(CARGO_FLAGS)
	$(BIN)/python tools/install_editable.py

compile:
	cargo build $(CARGO_FLAGS) $(CARGO_CROSS)

# Only the last link differs from `build`: zig binds the module to glibc 2.28, which RHEL 8 has.
wheel: compile $(VENV)/.group-wheel
	ARCH=$(ARCH) maturin build --release --locked $(CARGO_CROSS) --compatibility manylinux_2_28 --out dist \
		-- -C linker=$(CURDIR)/tools/link_old_glibc.sh

# Links the compiled libraries once more, statically, which spares compiling them all again. Only on x86-64
# does Rust bring a linker that folds identical functions.
static: compile
	mkdir -p $(IMAGE_FILES)
	rustc --edition 2024 -O -C target-feature=+crt-static -C strip=symbols -C linker=$(LINKER) $(CROSS) \
		$(if $(filter x86_64,$(ARCH)),-C link-arg=-Xlinker -C link-arg=--icf=all) \
		crates/cli/src/main.rs --extern shardfeed_cli=$(RELEASE)/libshardfeed_cli.rlib \
		-L dependency=$(RELEASE)/deps -L dependency=target/release/deps -o $(IMAGE_FILES)/shardfeed
	cp $(CA_ROOTS) $(IMAGE_FILES)/ca-certificates.crt

image: static
	$(CONTAINERS) build --file deploy/Dockerfile --tag $(IMAGE) \
		$(if $(FOREIGN),--platform linux/$(ARCH)) $(IMAGE_FILES)

# BASE is an image with Python, pip and your framework.
trainer-image: wheel
	rm -rf build/trainer-image && mkdir -p build/trainer-image
	cp -r $(WHEEL) examples build/trainer-image
	$(CONTAINERS) build --file deploy/Dockerfile.trainer --build-arg BASE=$(or $(BASE),$(error set BASE)) \
		--tag $(TRAINER_IMAGE) build/trainer-image

demo: build
	$(BIN)/python examples/demo/run.py

lint: $(VENV)/.group-test
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	python tools/import_circles.py
	python tools/api_reference.py --check
	ruff format --check
	ruff check
	mypy

test: lint test-rust test-python

test-rust:
	cargo test $(CARGO_FLAGS) $(foreach crate,$(notdir $(wildcard crates/*)),$(call checked,shardfeed-$(crate)))

test-python: build $(VENV)/.group-test $(VENV)/oldest $(VENV)/writers
	pytest --numprocesses 2

# Needs root: it installs servers and starts them in namespaces of their own.
test-cluster: build static $(VENV)/.group-test $(VENV)/deepspeed
	tests/cluster/run.sh

build/deny/bin/cargo-deny:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/deny --channel conda-forge cargo-deny

check-release: build/deny/bin/cargo-deny
	$< check --hide-inclusion-graph licenses bans sources
	RUSTDOCFLAGS="-D warnings" cargo doc $(CARGO_FLAGS) --no-deps --lib

test-wheel: build wheel $(VENV)/.group-test
	pytest tests/install/test_wheel.py

# These two compile everything again, which takes too long for CI.
test-install: build $(VENV)/.group-test
	pytest tests/install/test_from_source.py

test-aarch64: build $(VENV)/.group-test
	$(MAKE) wheel static ARCH=aarch64
	pytest tests/install/test_aarch64.py

# BENCH takes the options of benches/compare, such as "--only fashion" or "--c4 FOLDER".
bench: build $(VENV)/.group-bench $(VENV)/writers
	PYTHONPATH=benches:tests python -m compare $(BENCH)
	cargo bench --workspace --locked --bench stages -- --noplot

# These two need no network and no Rust: only the wheel from `make wheel`, and a PYTHON with torchvision,
# pyarrow and pytest.
WHEEL ?= $(shell ls -t dist/shardfeed-*_$(ARCH).whl 2>/dev/null | head -1)

unpack-wheel:
	@test -n "$(WHEEL)" || { echo "error: dist/ has no wheel; run 'make wheel', or set WHEEL" >&2; exit 2; }
	rm -rf build/wheel
	$(PYTHON) -m zipfile --extract $(WHEEL) build/wheel

test-gpu: unpack-wheel
	PYTHONPATH=build/wheel $(PYTHON) -m pytest tests/gpu

bench-gpu: unpack-wheel
	PYTHONPATH=build/wheel:tests $(PYTHON) benches/gpu.py $(BENCH)

clean:
	rm -rf target build dist $(VENV) python/shardfeed/*.so
