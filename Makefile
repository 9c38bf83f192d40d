# Each target makes its own virtual environment, and remakes it when pyproject.toml changes.
PYTHON ?= python3
# The tests run in several processes, each of which would start a BLAS thread for every core.
PYTEST = OPENBLAS_NUM_THREADS=1 $(<D)/bin/pytest -q -n auto

.PHONY: demo test parity lint
.PRECIOUS: .venv-%/installed

demo: .venv-examples/installed
	$(<D)/bin/python examples/digits.py

test: .venv-test/installed
	$(PYTEST) --ignore tests/parity

parity: .venv-parity/installed
	$(PYTEST) tests/parity

lint: .venv-lint/installed
	$(<D)/bin/ruff check
	$(<D)/bin/ruff format --check
	$(<D)/bin/mypy

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
