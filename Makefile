# Needs only python3 and make. uv is installed into .tools, and the project into .venv.
UV := .tools/bin/uv
BIN := .venv/bin
INSTALLED := .venv/.installed
HAS_GPU := $(wildcard /dev/nvidiactl /dev/nvmap /dev/dxg)
IS_JETSON := $(wildcard /etc/nv_tegra_release)
# Some images set it. Then each process that a test or benchmark starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo up test test-deployed gpu-check bench chaos lint reference catalogue

install: $(INSTALLED)

demo: install
	$(BIN)/herbx demo

up: install
	$(BIN)/herbx up

# In the order of their names, the longest files come early, so no worker is left to end alone.
test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

test-deployed: install
	$(BIN)/pytest --deployed -m browser tests/cloud $(PYTEST_ARGS)

bench: install
	$(BIN)/python -m benchmarks.table $(BENCH_ARGS)

gpu-check: install $(if $(HAS_GPU),.venv-gpu/.installed)
	$(BIN)/python -m benchmarks.gpu_check $(if $(HAS_GPU),--station-python .venv-gpu/bin/python) $(GPU_CHECK_ARGS)

chaos: install
	$(BIN)/python -m tests.chaos $(CHAOS_ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python -m scripts.reference

catalogue: install
	$(BIN)/python -m scripts.catalogue

$(UV):
	python3 -m venv .tools
	.tools/bin/pip install --quiet 'uv==0.14.*'

# --inexact keeps optional groups that were added by hand, such as the TensorRT builder.
$(INSTALLED): pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked --inexact --extra cloud --python '>=3.11'
	touch $@

# A station's packages for the GPU, which cannot share .venv. A Jetson's TensorRT is the system's.
.venv-gpu/.installed: pyproject.toml uv.lock | $(INSTALLED)
	$(UV) venv --clear $(if $(IS_JETSON),--system-site-packages --python /usr/bin/python3,--python $(BIN)/python) .venv-gpu
	VIRTUAL_ENV=.venv-gpu $(UV) sync --active --locked --no-dev --extra $(if $(IS_JETSON),jetson,edge-gpu)
	touch $@
