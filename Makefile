PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# uv creates the environment, with the Python that .python-version names.
# If it is not on the PATH, it is installed in .venv-uv.
UV ?= $(or $(shell command -v uv),.venv-uv/bin/uv)
UV_BOOTSTRAP := $(filter .venv-uv/%,$(UV))
INSTALL := $(UV) pip install --quiet --python $(VENV) --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run serve reference lint check test pytest format lock reproduce results peers torch-sparse benchmark-gpu

run: $(VENV)/.installed
	$(BIN)/python train.py dataset=shop

# Trains on the demo data, unless that run is complete, and serves it on 127.0.0.1.
serve: $(VENV)/.installed-serve
	$(BIN)/python train.py dataset=shop hydra.run.dir=runs/serve
	$(BIN)/graphcf serve runs/serve $(OPTIONS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

check: lint
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m "not slow"

test: lint pytest

pytest: $(VENV)/.installed-dev
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

format: $(VENV)/.installed-dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

# Regenerates docs/reference/ from the docstrings, the commands' help and conf/.
reference: $(VENV)/.installed
	$(BIN)/python docs/reference/generate.py

# Pins the latest release of every dependency.
lock: | $(UV_BOOTSTRAP)
	$(UV) pip compile --quiet --upgrade --universal --no-annotate --extra dev \
		--custom-compile-command "make lock" --output-file constraints.txt pyproject.toml

# The papers' tables and figures, such as `make reproduce-table2 DATASETS="ml-1m gowalla" SEEDS=3`.
# OPTIONS=--dry-run prints each job's estimated cost. docs/results.md lists the targets.
REPRODUCE = $(BIN)/python -m experiments.papers.reproduce $(DATASETS:%=--dataset %) \
	$(SEEDS:%=--seeds %) $(OPTIONS)

reproduce: $(VENV)/.installed
	$(REPRODUCE)

reproduce-%: $(VENV)/.installed
	$(REPRODUCE) $*

# MERGE=DIRECTORY first adds the records of another machine's experiments/results/.
results: $(VENV)/.installed
	$(BIN)/python -m experiments.papers.page $(MERGE:%=--merge %)

# The device tests and the GPU benchmarks, or some of them: `make benchmark-gpu CASES="tests"`.
benchmark-gpu: $(VENV)/.installed-dev peers
	$(BIN)/python -m experiments.gpu.benchmark $(CASES)

# The optional propagation back end. It is compiled against the installed torch, which is slow.
torch-sparse: $(VENV)/.installed
	$(INSTALL) setuptools wheel
	$(INSTALL) --no-build-isolation torch-scatter torch-sparse

# RecBole, PecanPy and gensim need Python 3.11 and older libraries, so they have a separate environment.
peers: | $(UV_BOOTSTRAP)
	$(UV) venv --quiet --allow-existing --no-project --python 3.11 .venv-peers
	$(UV) pip install --quiet --python .venv-peers --requirement experiments/peers.txt
	$(UV) pip install --quiet --python .venv-peers --no-deps recbole==1.2.1

.venv-uv/bin/uv:
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/python -m pip install --quiet uv

$(VENV)/.created: .python-version | $(UV_BOOTSTRAP)
	$(UV) venv --quiet --clear $(VENV)
	touch $@

$(VENV)/.installed: $(VENV)/.created pyproject.toml constraints.txt | $(UV_BOOTSTRAP)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-serve: $(VENV)/.installed
	$(INSTALL) --editable '.[serve]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev]'
	touch $@
