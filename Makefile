PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
READY := $(VENV)/.ready
SOURCES := pyproject.toml constraints.txt hatch_build.py $(wildcard whisperq/kernels/source/*)
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 2 --dist loadgroup

# The tests start hundreds of processes, and each would compile whisperq again.
unexport PYTHONDONTWRITEBYTECODE

# pip compiles on one core, and compiles much that is never imported. Some packages ship files that are not valid
# Python, so compileall's status is ignored.
UNUSED := /(tests?|examples|rllib)/|/transformers/models/[^/]+/modeling_(?!whisper|auto)
define install
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --no-compile --constraint constraints.txt --editable '$(1)'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '$(UNUSED)' $(VENV)/lib || true
	touch $(sort $(INSTALLED) $@)
endef

.PHONY: demo docs test test-all lint format

# The demo's 80 clips cannot rule out a runaway in 1 clip of 25, which alone would cost 6.5 points. So its budget is wide.
demo: $(INSTALLED)
	$(BIN)/whisperq compare openai/whisper-tiny --calibration demo --data demo --max-wer-increase 8 \
		--recipe w8a8 --recipe w4a16 --recipe fp8 --out out/demo --overwrite

test: lint
	$(PYTEST) -m 'not slow'

test-all: lint
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(READY)
	$(BIN)/python docs/generate.py

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(INSTALLED): $(SOURCES)
	$(call install,.)

$(READY): $(SOURCES)
	$(call install,.[dev])
