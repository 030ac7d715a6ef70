VENV ?= .venv
BIN := $(VENV)/bin
VLLM_VENV ?= .venv-vllm
# Compiling only the modules that are imported is far quicker than compiling all that are installed.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-vllm lint

demo: $(VENV)/.installed
	$(BIN)/i2-hf demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

test-vllm: $(VLLM_VENV)/.installed
	$(VLLM_VENV)/bin/pytest tests/vllm

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/make_api.py --check

$(VENV)/.installed: pyproject.toml constraints.txt
	python3 -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

# vLLM's own wheel, on a CPU: its CUDA libraries are left out, and tests/vllm/stand_in replaces its kernels.
$(VLLM_VENV)/.installed: pyproject.toml tests/vllm/requirements.txt tests/vllm/stand_in/pyproject.toml
	python3 -m venv $(VLLM_VENV)
	$(VLLM_VENV)/bin/pip install --quiet --no-compile --no-warn-conflicts --no-deps --requirement tests/vllm/requirements.txt
	$(VLLM_VENV)/bin/python tests/vllm/cpu_requirements.py > $(VLLM_VENV)/requirements.txt
	$(VLLM_VENV)/bin/pip install --quiet --no-compile --no-warn-conflicts --requirement $(VLLM_VENV)/requirements.txt --editable . --editable tests/vllm/stand_in
	touch $@
