PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the table of operations was measured on.
TORCH := torch==2.13.0

.PHONY: test demo table

test: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/pytest -n auto --dist worksteal

demo: $(VENV)/.installed
	@rm -rf build/demo && mkdir -p build && cp -r fixtures/demo build/demo
	@touch build/demo/pyproject.toml  # A project of its own, apart from this one.
	@echo '$$ python train.py' && ! $(BIN)/python build/demo/train.py 2> build/demo/error.txt
	@grep RuntimeError build/demo/error.txt | cut -c 1-108
	@echo && echo '$$ autofix apply' && cd build/demo && $(abspath $(BIN))/autofix apply .
	@echo && echo '$$ python train.py' && $(BIN)/python build/demo/train.py

table: $(VENV)/.installed
	$(BIN)/python -m autofix.optable.generate

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[verify,dev]'
	touch $@
