PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-unprivileged test-install lint format docs conformance soak deadlines values clean

demo: $(VENV)/.installed
	$(BIN)/python examples/data_analysis.py

test: $(VENV)/.installed
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

# Repeats the guard tests as `nobody`, with the system's Python. Needs root.
test-unprivileged:
	bash .ci/as-ordinary-user

test-install: $(VENV)/.installed
	bash .ci/check-install $(BIN)/python

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)/.installed
	$(BIN)/python scripts/checks_page.py > docs/checks.md

conformance: $(VENV)/.installed
	$(BIN)/python benchmarks/conformance.py $(or $(CORPUS),$(error Set CORPUS to the corpus folder)) $(ARGS)

soak deadlines values: $(VENV)/.installed
	$(BIN)/python benchmarks/$@.py $(ARGS)

clean:
	rm -rf $(VENV) build dist

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[science,test,lint]'
	touch $@
