PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest -n auto --dist worksteal --durations 15
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/icecli-dev

# These leave out llama.cpp's tools and servers, which ice does not use.
# They also optimise less: enough for tests, and a third of the compile time.
LLAMA_FLAGS := -DLLAVA_BUILD=OFF -DLLAMA_BUILD_COMMON=OFF -DLLAMA_BUILD_TOOLS=OFF -DLLAMA_OPENSSL=OFF \
	-DCMAKE_CXX_FLAGS_RELEASE=-O1
LLAMA := $(shell grep '^llama-cpp-python==' constraints.txt)
# llama.cpp is compiled for this processor, so a cached wheel is reused only with the same features, version and flags.
LLAMA_KEY := $(shell (echo $(LLAMA) $(LLAMA_FLAGS); uname -sm; grep -sEm1 '^(flags|Features)' /proc/cpuinfo) | cksum | cut -d' ' -f1)
LLAMA_WHEELS := $(CACHE)/llama-$(LLAMA_KEY)

.PHONY: demo test test-all test-agents lint llama-wheel

demo: $(VENV)/.base
	@rm -rf .demo
	@ICE_HOME=.demo/home ICE_VAULT=.demo/vault sh -ec '\
		$(BIN)/ice ingest icecli docs --embed none; \
		$(BIN)/ice remember --rule "Never write to the vault without holding its lock."; \
		$(BIN)/ice context "how is a file written atomically?" --budget 600; \
		echo; echo "That context was found by words alone. Adding vectors, which also find other wordings:"; \
		$(BIN)/ice ingest icecli docs'

test: $(VENV)/.dev
	$(PYTEST)

test-all: $(VENV)/.extras
	$(PYTEST) --extras $(TESTS)

test-agents: $(VENV)/.dev $(VENV)/.agents
	$(PYTEST) --agents -m agents $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --only-binary :all: --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	@touch $@

llama-wheel: | $(BIN)/python
	test -f "$(LLAMA_WHEELS)/done" || CMAKE_ARGS="$(LLAMA_FLAGS)" \
		$(BIN)/python -m pip wheel --quiet --no-deps --no-cache-dir --wheel-dir "$(LLAMA_WHEELS)" $(LLAMA)
	@touch "$(LLAMA_WHEELS)/done"

$(VENV)/.extras: $(VENV)/.dev | llama-wheel
	$(INSTALL) "$(LLAMA_WHEELS)"/*.whl --editable ".[dev,local,postgres,langchain]"
	@touch $@

$(VENV)/.agents: tests/agents/package.json | $(BIN)/python
	mkdir -p $(VENV)/agents
	cp $< $(VENV)/agents/
	cd $(VENV)/agents && npm install --cache "$(CACHE)/npm" --prefer-offline --no-package-lock --no-audit --no-fund
	@touch $@
