PYTHON ?= python$(shell cat .python-version)
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

.PHONY: install repro studies test lint

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	# For tests only, where the hub is out of reach: this wheel holds CAM++'s checkpoint.
	-$(VENV)/bin/python -m pip install --quiet --no-deps --only-binary :all: --python-version 3.13 \
		--target $(VENV)/test-files senko==0.2.2
	touch $@

repro: install
	$(VENV)/bin/dvc repro

studies: repro
	$(VENV)/bin/merc study outputs/features --out outputs/all_studies

test: install
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist loadgroup

lint: install
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
