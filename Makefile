# Each target does its own set-up, in a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
TORCH := 2.13.0

.PHONY: install demo test test-system test-gpu lint runtimes wheel oldest

install: $(VENV)/.package

demo: $(VENV)/.demo
	$(BIN)/python benchmarks/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -m "not system and not gpu"

# With other programs: servers, a browser, torchrun, other runtimes and loaders. Also the kills and the manual.
test-system: $(VENV)/.dev runtimes
	$(BIN)/pytest -m system

# In an environment of its own, with the CUDA builds of torch and onnxruntime.
test-gpu:
	@if nvidia-smi --list-gpus >/dev/null 2>&1; then \
		$(MAKE) $(VENV)/gpu/.done && $(VENV)/gpu/bin/pytest tests/test_gpu.py --maxprocesses 2; \
	else echo "Skipped: nvidia-smi finds no GPU."; fi

$(VENV)/gpu/.done: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt torch==$(TORCH) --editable . \
		hypothesis pytest pytest-xdist
	$(@D)/bin/python -m pip uninstall --quiet --yes onnxruntime onnxruntime-gpu
	$(@D)/bin/python -m pip install --quiet onnxruntime-gpu
	$(@D)/bin/python -c 'import torch; assert torch.cuda.is_available(), "torch cannot use this GPU: update its driver"'
	touch $@

wheel: $(VENV)/.dev
	rm -rf dist
	$(BIN)/python -m build --quiet
	.ci/check-install $(BIN)/python --constraint constraints.txt dist/*.whl

# The main job with every dependency but torch at its declared lower bound, from the last commit.
oldest: $(VENV)/.dev
	.ci/check-install $(BIN)/python "git+file://$(CURDIR)" \
		$$(sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml | grep -v '^torch=')

# Other builds of onnxruntime, and the libraries that load an export. Without them, their tests are skipped.
runtimes: $(VENV)/runtimes/oldest/.done $(VENV)/runtimes/openvino/.done
runtimes: $(VENV)/loaders/current/.done $(VENV)/loaders/optimum/.done $(VENV)/loaders/node_modules
runtimes: $(VENV)/loaders/clients/.done

RUNTIME_oldest := onnxruntime==1.21.1
RUNTIME_openvino := onnxruntime-openvino==1.24.1

$(VENV)/runtimes/%/.done: | $(VENV)/.torch
	$(PYTHON) -m venv --without-pip $(@D)
	$(BIN)/python -m pip --python $(@D)/bin/python install --quiet --no-compile --no-deps numpy $(RUNTIME_$*)
	touch $@

# These lie over the main environment. sentence-transformers' ONNX backend needs optimum, and that transformers 4.
LOADERS_current := fastembed==0.10.0 loguru mmh3 py-rust-stemmers
LOADERS_optimum := sentence-transformers==5.2.0 optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 \
	huggingface-hub==0.36.0 tokenizers==0.22.1 datasets==4.4.1 httpx==0.28.1

$(VENV)/loaders/%/.done: | $(VENV)/.torch
	$(PIP) --no-compile --no-deps --target $(@D) $(LOADERS_$*) requests certifi idna urllib3
	touch $@

# The server's clients bring all that they need, since they share nothing with the main environment.
$(VENV)/loaders/clients/.done: | $(VENV)/.torch
	$(PIP) --no-compile --target $(@D) langchain-openai==1.8.11 llama-index-embeddings-openai-like==0.4.0 \
		llama-index-embeddings-text-embeddings-inference==0.6.0 llama-index-postprocessor-tei-rerank==0.6.0
	touch $@

# Its install scripts only fetch GPU libraries. With --prefix, npm would not read the global npmrc.
$(VENV)/loaders/node_modules:
	mkdir -p $(@D) && echo '{}' > $(@D)/package.json
	cd $(@D) && npm install --ignore-scripts --no-audit --no-fund @huggingface/transformers@4.3.2 vite@7

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On Linux a plain `torch` is the CUDA build, which is several gigabytes.
$(VENV)/.torch:
	$(PYTHON) -c 'import sys; sys.exit("tinysearch needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
ifeq ($(shell uname -s),Linux)
	$(PIP) torch==$(TORCH)+cpu || $(PIP) torch==$(TORCH)+cpu --index-url https://download.pytorch.org/whl/cpu
else
	$(PIP) torch==$(TORCH)
endif
	touch $@

$(VENV)/.package: $(VENV)/.torch pyproject.toml constraints.txt
	$(PIP) --constraint constraints.txt --editable .
	touch $@

$(VENV)/.dev $(VENV)/.demo: $(VENV)/.%: $(VENV)/.package
	$(PIP) --constraint constraints.txt --editable '.[$*]'
	touch $@
