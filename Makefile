PYTHON ?= python3
BIN := .venv/bin
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
CONSTRAINTS := $(addprefix -c ,$(wildcard constraints/python$(VERSION).txt))
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo '[cuda12]')
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

.PHONY: train test test-newest test-slow test-all lint bench

train: .venv/with-train
	$(BIN)/jaxrl train quick/pong$(if $(GPU),-gpu)

test: .venv/with-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/with-dev
	$(PYTEST) -m 'slow and not optimized'
	$(PYTEST) -m optimized --optimized --dist load

test-all: .venv/with-dev
	$(PYTEST) -m 'not optimized'
	$(PYTEST) -m optimized --optimized --dist load

# The quick tests on the newest JAX, which needs a newer Python than the oldest that jaxrl allows.
test-newest: .newest/bin/pip
	.newest/bin/pip install --quiet --upgrade jax jaxlib flax optax orbax-checkpoint --editable '.[dev]'
	.newest/bin/pytest -n 2 --dist loadfile -m 'not slow'

.newest/bin/pip:
	micromamba create --quiet --yes -p ./.newest -c conda-forge python=3.13 pip

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python -m benchmarks.speed.throughput

.venv/with-train: EXTRAS := $(GPU)
.venv/with-dev: EXTRAS := [dev]
.venv/with-bench: EXTRAS := [bench]
.venv/with-%: pyproject.toml $(wildcard constraints/*.txt)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(CONSTRAINTS) --editable '.$(EXTRAS)'
	touch $@
