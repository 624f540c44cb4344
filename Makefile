PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
LOWEST ?= .venv/lowest

.PHONY: run test test-gpu test-lowest lint benchmark

run: $(READY)
	$(BIN)/python run_recbole_sgde.py --model=SGDE --dataset=ml-100k

test: $(READY)
	$(BIN)/python -m pytest -q

test-gpu: $(READY)
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('torch sees no GPU')"
	$(BIN)/python -m pytest -q -m gpu

test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/python -m pytest -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: $(READY)
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[benchmarks]"
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(READY): setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@

$(LOWEST)/.ready: setup.cfg constraints-lowest.txt
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q -c constraints-lowest.txt -e ".[dev]"
	touch $@
