PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)/lowest

.PHONY: demo test test-slow lowest gate golden notebooks lint accuracy speed

demo: $(VENV)/.installed
	$(BIN)/npusim run sinh_cpp
	$(BIN)/npusim run workloads/add.asc
	$(BIN)/npusim run sinh
	$(BIN)/npusim run matmul --set m=4096 --set n=4096 --set k=4096 --timing-only

# These start many processes or simulate large problems, and take as long as all the other tests together.
SLOW_TESTS := $(addprefix tests/, test_accuracy_gate.py test_advice.py test_docs.py test_language_model_configs.py \
	test_more_resources.py test_onnx_operators.py test_outputs.py test_pytest_plugin.py test_ragged_sizes.py \
	test_sweep_reuse.py checks/test_mutation.py cpp/test_data_dependent_sources.py cpp/test_operator_workloads.py \
	engine/test_l2.py)

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto $(SLOW_TESTS:%=--ignore=%)

test-slow: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto $(SLOW_TESTS)

# The tests that lean most on libraries, with the lowest versions that pyproject.toml allows.
LOWEST_TESTS := exports hardware_files host models plots spreadsheet stored_files sweep tune usage workloads
lowest: $(LOWEST)/.installed
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -n auto --disable-warnings $(LOWEST_TESTS:%=tests/test_%.py) tests/projects

# MEASURED=FOLDER adds a sample of its operators.csv. GATE=--renew records the present errors as those to keep to.
gate: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m validation gate $(GATE) $(MEASURED)

golden: $(VENV)/.installed-dev
	$(BIN)/python tests/golden_cycles.py

# NBMAKE=--overwrite saves the new outputs.
notebooks: $(VENV)/.installed-dev
	env -u MPLBACKEND PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n auto --nbmake $(NBMAKE) notebooks

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

accuracy: $(VENV)/.installed-dev
	$(BIN)/python -m validation report $(MEASURED)

speed: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/report.py $(if $(MEASURED),$(MEASURED)/operators.csv)

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[cpp]'
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv hypothesis pytest pytest-xdist
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[cpp,onnx,cluster]'
	touch $@
