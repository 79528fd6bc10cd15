PYTHON ?= python3
BIN := .venv/bin
UV := .tools/uv/bin/uv
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup
export UV_SYSTEM_CERTS := 1
# Tests and benchmarks start many short processes, which should not each compile their imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-cluster lint faults bench peers lock

demo: .venv/base
	$(BIN)/aiinfra-pack samples/shapes -o build/shapes --shard 64KB --overwrite
	$(BIN)/aiinfra verify build/shapes --source samples/shapes
	$(BIN)/python samples/read.py build/shapes

test: .venv/dev
	$(PYTEST) -m "not cluster"

test-cluster: .venv/dev
	$(PYTEST) -m cluster

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/dev
	$(BIN)/python -m tests.campaign --trials 2000 --jobs 3

# For example: make bench SUITES="pack read" BASELINE=main NO_PEERS=1 REPEATS=3 PICTURES=/data/imagenet/val
bench: .venv/dev $(if $(NO_PEERS),,peers)
	$(BIN)/python -m benchmarks $(SUITES) $(if $(BASELINE),--baseline $(BASELINE)) \
		$(if $(NO_PEERS),--no-peers) $(if $(REPEATS),--repeats $(REPEATS)) \
		$(if $(PICTURES),--pictures "$(PICTURES)") $(if $(WORK),--work "$(WORK)")

peers: .tools/peers/ready .tools/dali/ready .tools/ffcv/ready

lock: $(UV)
	$(UV) pip compile -q --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group test --group lint pyproject.toml -o requirements.lock

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install -q uv

$(BIN)/python: | $(UV)
	$(UV) venv -q --python .tools/uv/bin/python .venv

.venv/base: pyproject.toml requirements.lock | $(BIN)/python
	$(UV) pip install -q --python .venv --constraints requirements.lock -e .
	touch $@

.venv/dev: .venv/base
	$(UV) pip install -q --python .venv -r requirements.lock
	touch $@

# The peers pin libraries that we do not, so they get environments of their own. The benchmarks skip one that is not ready.
.tools/peers/ready: benchmarks/peers.txt | $(UV)
	$(UV) venv -q --allow-existing --python .tools/uv/bin/python $(@D)
	$(UV) pip install -q --python $(@D) -r benchmarks/peers.txt && touch $@ \
		|| echo "LitData and MosaicML Streaming could not be installed, and will be skipped."

.tools/dali/ready: benchmarks/dali.txt | $(UV)
	$(UV) venv -q --allow-existing --python .tools/uv/bin/python $(@D)
	$(UV) pip install -q --python $(@D) -r benchmarks/dali.txt && touch $@ \
		|| echo "DALI could not be installed, and will be skipped."

.tools/ffcv/ready: benchmarks/ffcv.txt | $(UV)
	$(UV) venv -q --allow-existing --python .tools/uv/bin/python $(@D)
	$(UV) pip install -q --python $(@D) --constraints requirements.lock -r benchmarks/ffcv.txt \
		&& $(UV) pip install -q --python $(@D) --no-build-isolation --no-deps ffcv && touch $@ \
		|| echo "FFCV could not be built, and will be skipped. It needs g++, pkg-config, libopencv-dev and libturbojpeg0-dev."
