PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The release that the table of operations was measured on.
TORCH := torch==2.13.0

# Old builds, as TORCH-PYTHON. They lie outside the checkout, where the linters do not read them.
RELEASES := 1.9.1-3.8 1.10.2-3.8 1.11.0-3.9 1.13.1-3.8 2.1.2-3.10 2.5.1-3.12 2.8.0-3.13
ENVS ?= $(or $(XDG_CACHE_HOME),$(or $(HOME),/tmp)/.cache)/autofix-ci
pythons = $(foreach each,$(1),$(ENVS)/torch-$(each)/bin/python)
OLD := $(call pythons,1.13.1-3.8)

.PHONY: test test-old test-releases test-lowest demo table old-tables

test: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m compileall -q autofix rules  # The worker may not write its own bytecode.
	$(BIN)/pytest -n auto --dist worksteal

test-old: $(VENV)/.installed $(OLD)
	OLD_PYTHONS='$(OLD)' $(BIN)/pytest tests/releases/check_old_environments.py -k short

test-releases: test-lowest $(call pythons,$(RELEASES))
	OLD_PYTHONS='$(call pythons,$(RELEASES))' $(BIN)/pytest -n auto tests/releases/check_old_environments.py

# The lower bound of each dependency, in front of the installed one.
test-lowest: $(VENV)/.installed
	rm -rf $(ENVS)/lowest
	$(BIN)/pip install --quiet --no-warn-conflicts --target $(ENVS)/lowest $$(sed -n \
	  '/^dependencies/,/^]/s/^ *"\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)
	PYTHONPATH=$(ENVS)/lowest $(BIN)/pytest -n auto tests/cli tests/fixing/test_codemods.py tests/lsp \
	  tests/review tests/usage/test_settings.py tests/releases

$(ENVS)/torch-%/bin/python:
	micromamba create --yes --quiet --prefix $(ENVS)/torch-$* --channel conda-forge \
	  python=$(word 2,$(subst -, ,$*)) $(if $(filter 2.8%,$*),numpy,'numpy<2') \
	  'pytorch=$(word 1,$(subst -, ,$*))=$(if $(filter 1.%,$*),cpu,cpu_generic)*'

demo: $(VENV)/.installed
	@rm -rf build/demo && mkdir -p build && cp -r fixtures/demo build/demo
	@touch build/demo/pyproject.toml  # A project of its own, apart from this one.
	@echo '$$ python train.py' && ! $(BIN)/python build/demo/train.py 2> build/demo/error.txt
	@grep RuntimeError build/demo/error.txt | cut -c 1-108
	@echo && echo '$$ autofix apply' && cd build/demo && $(abspath $(BIN))/autofix apply .
	@echo && echo '$$ python train.py' && $(BIN)/python build/demo/train.py

table: $(VENV)/.installed
	$(BIN)/python -m autofix.optable.generate

old-tables: $(VENV)/.installed $(call pythons,$(RELEASES))
	$(BIN)/python -m autofix.optable.older $(call pythons,$(RELEASES))

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[verify,dev]'
	touch $@
