PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo

.PHONY: demo test lint wheel

$(VENV)/installed: requirements.txt pyproject.toml
	$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed; name it as in: make PYTHON=python3.12')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

demo: $(VENV)/installed
	rm -rf $(DEMO)
	$(BIN)/dpvp train --data=demo --workdir=$(DEMO)/stores
	$(BIN)/dpvp recommend --workdir=$(DEMO)/stores --user=user7 --time="2021-03-29 12:30" --k=5 --reasons
	$(BIN)/gloie train --data=demo --workdir=$(DEMO)/baskets
	$(BIN)/gloie recommend --workdir=$(DEMO)/baskets --user=user7 --k=5 --reasons

test: $(VENV)/installed
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(VENV)/installed
	$(BIN)/python -m build --wheel
