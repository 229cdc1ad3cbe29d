PYTHON ?= python3
INSTALLED := .venv/.installed

.PHONY: run test lint

run: $(INSTALLED)
	.venv/bin/python train.py

test: $(INSTALLED)
	.venv/bin/python -m pytest -n 2 --dist loadfile

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

$(INSTALLED): pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -e '.[dev]'
	touch $@
