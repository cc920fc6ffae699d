PYTHON ?= python3
BIN := .venv/bin
VERSION := $(shell $(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])')
CONSTRAINTS := $(addprefix -c ,$(wildcard constraints/python$(VERSION).txt))
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo '[cuda12]')
PYTEST := $(BIN)/pytest -n 2 --dist loadfile

.PHONY: train test test-slow test-all lint bench

train: .venv/with-train
	$(BIN)/jaxrl train ppo/pong

test: .venv/with-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/with-dev
	$(PYTEST) -m 'slow and not optimized'
	$(PYTEST) -m optimized --optimized --dist load

test-all: .venv/with-dev
	$(PYTEST) -m 'not optimized'
	$(PYTEST) -m optimized --optimized --dist load

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/with-bench
	$(BIN)/python benchmarks/throughput.py

.venv/with-train: EXTRAS := $(GPU)
.venv/with-dev: EXTRAS := [dev]
.venv/with-bench: EXTRAS := [bench]
.venv/with-%: pyproject.toml $(wildcard constraints/*.txt)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(CONSTRAINTS) --editable '.$(EXTRAS)'
	touch $@
