PYTHON ?= python3
PYTEST := .venv/bin/python -m pytest -n 2 --dist loadfile

.PHONY: run test test-slow lint gpu-check

run: .venv/.installed-for-running
	.venv/bin/python train.py

test: .venv/.installed-for-testing
	$(PYTEST) -m 'not slow'

test-slow: .venv/.installed-for-testing
	$(PYTEST) -m slow

lint: .venv/.installed-for-testing
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

gpu-check: .venv/.installed-for-testing
	.venv/bin/python benchmarks/gpu_check.py

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.installed-for-running: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -e .
	touch $@

.venv/.installed-for-testing: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install -e '.[dev]'
	touch $@ .venv/.installed-for-running
