# Needs only make and Python 3.15 or later. Choose one with `make demo PYTHON=python3.15`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow bench chaos

demo: .venv/installed-local
	$(BIN)/lapse demo

test: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 3 -m "not slow"

test-slow: .venv/installed-test
	$(BIN)/pytest -m slow

bench: .venv/installed-test
	$(BIN)/python -m bench

chaos: .venv/installed-test
	MODEL_WORLDS=40 $(BIN)/pytest -n 2 tests/model
	$(BIN)/python -m tests.chaos $(if $(RATE),--rate $(RATE))

.venv/installed-local: EXTRAS := local
.venv/installed-test: EXTRAS := local,test
.venv/installed-local .venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Lapse and its libraries into .venv ..."
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[$(EXTRAS)]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || { \
		echo "Lapse needs Python 3.15 or later, but $(PYTHON) is: $$($(PYTHON) --version 2>&1)"; \
		echo "Install a newer one and name it, as in: make $(MAKECMDGOALS) PYTHON=python3.15"; \
		exit 1; } >&2
	$(PYTHON) -m venv .venv
