# The GPU back end. `make test-gpu` checks it without a GPU, and `make gpu-check` on one; see docs/gpu.md.
GPU ?= cuda
GPU_BUILD := $(BUILD)/tests/gpu
GPU_TESTS := $(GPU_BUILD)/retrograd_gpu_tests --gtest_brief=1
# The tests that run on whichever device RETROGRAD_TEST_DEVICE names.
ON_ANY_DEVICE := Gpu*:Each/Gpu*
EMULATOR := $(abspath $(GPU_BUILD)/emulator)
# NVIDIA's headers and NVRTC, from PyPI. Looked up anew for each recipe, as they exist only after `gpu-tools`.
NVIDIA = $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/nvidia
WITH_NVRTC = LD_LIBRARY_PATH=$(NVIDIA)/cu13/lib:$(NVIDIA)/cuda_nvrtc/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}
VENDOR_FLAGS = -std=c++20 -Wall -Wextra -Werror -isystem $(NVIDIA)/cu13/include

.PHONY: gpu-tools gpu-test-program test-gpu test-opencl test-oclgrind test-nvrtc test-cuda gpu-check bench-tiling

test-all: test-gpu
test-python-rest: gpu-tools $(EMULATOR)/libcuda.so.1
lint-cpp: gpu-tools
TIDY_FLAGS += -isystem$(NVIDIA)/cu13/include

test-gpu: test-opencl test-oclgrind test-nvrtc test-cuda ## Test the GPU kernels and runtimes without a GPU

test-opencl: gpu-tools gpu-test-program
	$(GPU_TESTS) --gtest_filter='$(ON_ANY_DEVICE):OpenCl*'

# Oclgrind reports to its log, and not in its exit status. It interprets, so the large tests stay out.
test-oclgrind: gpu-tools gpu-test-program
	rm -f $(GPU_BUILD)/oclgrind.log
	RETROGRAD_TEST_ROUNDS=0.1 oclgrind --data-races --uniform-writes --check-api --log $(GPU_BUILD)/oclgrind.log \
	  $(GPU_TESTS) --gtest_filter='*.MatchesTheReference*'
	test -e $(GPU_BUILD)/oclgrind.log && ! grep . $(GPU_BUILD)/oclgrind.log

# One architecture on each of two cores.
test-nvrtc: gpu-tools gpu-test-program
	printf '%s\n' '*Nvrtc*/80:Nvrtc*' '*Nvrtc*/90' | $(WITH_NVRTC) xargs -P $(JOBS) -I {} $(GPU_TESTS) --gtest_filter={}

test-cuda: gpu-tools gpu-test-program $(EMULATOR)/libcuda.so.1
	$(CXX) $(VENDOR_FLAGS) -Isrc -fsyntax-only tests/gpu/declarations.cpp
	LD_LIBRARY_PATH=$(EMULATOR) RETROGRAD_TEST_DEVICE=cuda RETROGRAD_TEST_ROUNDS=0.2 \
	  $(GPU_TESTS) --gtest_filter='$(ON_ANY_DEVICE):*CudaInterop*:EmulatedCompiler*-*Conformance*:*Large*'

gpu-check: gpu-test-program python $(call packages,test) ## Test and time the GPU back end on a card (GPU=cuda or opencl)
	$(WITH_NVRTC) RETROGRAD_TEST_DEVICE=$(GPU) $(GPU_TESTS) \
	  --gtest_filter='$(ON_ANY_DEVICE):$(if $(filter cuda%,$(GPU)),Cuda,OpenCl)Interop*'
	$(WITH_NVRTC) RETROGRAD_TEST_DEVICE=$(GPU) $(PYTHON) -m pytest tests/python/test_gpu.py tests/python/test_cuda.py
ifneq ($(filter cuda%,$(GPU)),)
	$(PYTHON) -m retrograd bench --suite cuda --json out/gpu.json
endif

bench-tiling: gpu-tools configure ## Time the OpenCL convolution beside a kernel with one thread per output
	cmake --build --preset dev --parallel $(JOBS) --target retrograd
	$(CXX) $(VENDOR_FLAGS) -O2 -Iinclude bench/gpu/tiling.cpp -o $(BUILD)/tiling \
	  -L$(BUILD)/src -Wl,-rpath,'$$ORIGIN/src' -lretrograd -l:libOpenCL.so.1
	$(BUILD)/tiling python/retrograd/bench/workloads/conv.csv resnet50 1

gpu-test-program: configure
	cmake --build --preset dev --parallel $(JOBS) --target retrograd_gpu_tests

gpu-tools: $(call packages,gpu)
	$(call debian,pocl-opencl-icd ocl-icd-libopencl1 opencl-c-headers oclgrind)

# One library stands in for both the driver and NVRTC 13, and a second for NVRTC 12.
$(EMULATOR)/libcuda.so.1: $(wildcard tests/gpu/emulator/*) | gpu-tools
	mkdir -p $(EMULATOR)
	$(CXX) $(VENDOR_FLAGS) -shared -fPIC $(abspath $(filter %.cpp,$^)) -o $@ -ldl
	ln -sf libcuda.so.1 $(EMULATOR)/libnvrtc.so.13
	$(CXX) $(VENDOR_FLAGS) -shared -fPIC -DNVRTC_MAJOR=12 $(abspath $(filter %/compiler.cpp,$^)) \
	  -o $(EMULATOR)/libnvrtc.so.12
