# oneDNN 3 comes from conda-forge, since Debian's is older. To use another, set RETROGRAD_ONEDNN to its path.
ONEDNN := $(abspath .deps/onednn)
# Looked up anew for each recipe, as it exists only once `onednn` has run.
export RETROGRAD_ONEDNN ?= $(shell ls $(ONEDNN)/lib/libdnnl.so.3 2>/dev/null)
CONDA = $(firstword $(shell command -v micromamba || command -v mamba || command -v conda) false)
BENCH_FLAGS ?= --suite all

.PHONY: bench bench-page onednn

bench: python onednn $(call packages,zoo) ## Time every suite beside oneDNN, PyTorch and TensorFlow
	$(PYTHON) -m retrograd bench --json out/bench.json --chart out/bench.png $(BENCH_FLAGS)

bench-page: python $(call packages,test) ## Put the figures of the last `make bench` into the manual
	$(PYTHON) bench/update_page.py out/bench.json

# Without oneDNN the benchmark still runs, and says which figures it lacks.
onednn:
ifeq ($(INSTALL)$(RETROGRAD_ONEDNN),yes)
	@$(CONDA) create --yes --quiet --prefix $(ONEDNN) --override-channels --channel conda-forge 'onednn=3.*=omp*' || \
	  echo "note: oneDNN was not installed; that takes micromamba, mamba or conda" >&2
endif

test-python-rest: onednn
