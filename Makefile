PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# These leave out llama.cpp's tools and servers, which ice does not use.
# They also optimise less: enough for tests, and a third of the compile time.
LLAMA_FLAGS := -DLLAVA_BUILD=OFF -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TOOLS=OFF -DLLAMA_OPENSSL=OFF \
	-DCMAKE_CXX_FLAGS_RELEASE=-O1

.PHONY: demo test test-all test-agents lint

demo: $(VENV)/.base
	@rm -rf .demo
	@ICE_HOME=.demo/home ICE_VAULT=.demo/vault sh -ec '\
		$(BIN)/ice ingest icecli docs --embed none; \
		$(BIN)/ice remember --rule "Never write to the vault without holding its lock."; \
		$(BIN)/ice context "how is a file written atomically?" --budget 600; \
		echo; echo "That context was found by words alone. Adding vectors, which also find other wordings:"; \
		$(BIN)/ice ingest icecli docs'

test: $(VENV)/.dev
	$(BIN)/pytest -n auto

test-all: $(VENV)/.extras
	$(BIN)/pytest -n auto --extras $(TESTS)

test-agents: $(VENV)/.dev $(VENV)/.agents
	$(BIN)/pytest -n auto --agents -m agents $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --only-binary :all: --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@

$(VENV)/.extras: $(VENV)/.dev
	CMAKE_ARGS="$(LLAMA_FLAGS)" $(INSTALL) --editable ".[dev,local,postgres,langchain]"
	@touch $@

$(VENV)/.agents: tests/agents/package.json | $(BIN)/python
	mkdir -p $(VENV)/agents
	cp $< $(VENV)/agents/
	cd $(VENV)/agents && npm install --no-package-lock --no-audit --no-fund
	@touch $@
