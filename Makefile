# Each target installs the extra that it needs into a virtual environment of its own making.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NO_HANGS = -o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true
# Passed through the environment, so that a path may hold any character.
export IMAGE DEVICE

OTHER_PLATFORMS = test-windows test-arm test-oldest test-newest test-free-threaded

.PHONY: demo test test-all lint bench bench-networks pictures gpu-wheels gpu-check $(OTHER_PLATFORMS)
.PRECIOUS: $(VENV)/%.installed

demo: $(VENV)/demo.installed
	$(BIN)/python examples/demo.py $${DEVICE:+--device "$$DEVICE"} -- $${IMAGE:+"$$IMAGE"}

test: $(VENV)/test.installed
	$(BIN)/python -m pytest -n auto --dist loadgroup $(NO_HANGS) $(ARGS)

test-all: $(VENV)/dev.installed
	$(BIN)/python -m pytest -m "" $(ARGS)

# Each of these gets another Python with micromamba. See docs/platforms.md.
$(OTHER_PLATFORMS): test-%:
	$(PYTHON) -m tests.platforms $* $(ARGS)

lint: $(VENV)/dev.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/bench.installed
	$(BIN)/python -m bench $(ARGS)

# Without its dependencies, OpenVINO comes without its telemetry package.
bench-networks: $(VENV)/networks.installed
	$(BIN)/pip install --quiet --no-deps openvino
	$(BIN)/python -m bench networks networks-eager networks-bfloat16 $(ARGS)

pictures: $(VENV)/dev.installed
	$(BIN)/python docs/draw_pictures.py

# These two install nothing: a GPU machine may have no network. See docs/cuda.md.
gpu-wheels:
	$(PYTHON) -m tests.cuda.gpu_check.wheels

gpu-check:
	$(PYTHON) -m tests.cuda.gpu_check $(ARGS)

$(VENV)/%.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
