# Needs only Python 3.11+ and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint bench clean

run: .venv/has-pilotage
	$(BIN)/pilotage run examples/pi.jdl --output output

test: .venv/has-test
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/has-lint .venv/has-test  # mypy reads the optional libraries too
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs root, to start the peers. `make bench ONLY=true` runs one benchmark.
bench: .venv/has-test
	PYTHONPATH=tests $(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf .venv output dist

.venv/has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Pilotage needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@touch $@

.venv/has-pilotage: pyproject.toml constraints.txt | .venv/has-pip
	$(INSTALL) -e .
	@touch $@

.venv/has-test .venv/has-lint: .venv/has-%: .venv/has-pilotage
	$(INSTALL) -e '.[$*]'
	@touch $@
