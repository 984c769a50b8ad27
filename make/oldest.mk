# The torch.compile back end leans on TorchDynamo, which changes with each release. So some of its tests run
# again on the oldest PyTorch that pyproject.toml accepts, in an environment of their own.
OLDEST_PYTORCH := $(shell sed -n 's/^torch = \["torch>=\(.*\)"\]$$/\1/p' pyproject.toml)
OLDEST := $(abspath .deps/pytorch-$(OLDEST_PYTORCH))
# The module that `make python` builds is for this version.
PYTHON_VERSION = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_python_version())')
# These need no other package than PyTorch.
OLDEST_TESTS := $(addprefix tests/python/test_compile,.py _hooks.py _transforms.py _weights.py)

.PHONY: test-oldest-pytorch

test-all: test-oldest-pytorch

ifeq ($(INSTALL),yes)
# conda-forge's PyTorch needs the C++ library beside it, and a process keeps whichever it loads first.
test-oldest-pytorch: python $(OLDEST)/.installed ## Test torch.compile and accelerate on the oldest PyTorch
	$(OLDEST)/bin/python -c 'import torch; assert torch.__version__.startswith("$(OLDEST_PYTORCH).")'
	LD_LIBRARY_PATH=$(OLDEST)/lib $(OLDEST)/bin/python -m pytest $(OLDEST_TESTS) $(PYTEST_FLAGS)
else
test-oldest-pytorch:
	@echo "note: test-oldest-pytorch is skipped, as it must install PyTorch $(OLDEST_PYTORCH)"
endif

# conda-forge has a build for the CPU alone. The wheel brings gigabytes of CUDA libraries, so it comes second.
$(OLDEST)/bin/python: | $(call packages,build)
	$(CONDA) create --yes --quiet --prefix $(OLDEST) --override-channels --channel conda-forge \
	  python=$(PYTHON_VERSION) 'pytorch=$(OLDEST_PYTORCH).*=cpu_generic*' || \
	  $(PYTHON) -m uv venv --quiet --clear --python $(PYTHON) $(OLDEST)

# The project is installed for its entry point, by which torch.compile finds the back end.
$(OLDEST)/.installed: pyproject.toml | $(OLDEST)/bin/python
	$(PYTHON) -m uv pip install --quiet --python $(OLDEST)/bin/python --editable . -C wheel.cmake=false \
	  'torch==$(OLDEST_PYTORCH).*' hypothesis pytest
	touch $@
