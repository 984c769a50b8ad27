// A stand-in for libcuda.so.1, written against NVIDIA's header, so that the CUDA runtime and the kernels'
// CUDA dialect run in tests where there is no card. It has two GPUs, whose memory is the host's. The second
// has no memory pools, like a virtual GPU, and is too old for the newest NVRTC. A stream holds its work back
// until someone waits for it, so a missing wait gives a wrong result, and early freeing a crash.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "grid.h"

struct CUstream_st {
  CUcontext context;
  std::vector<std::function<void()>> work = {};
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;

  void drain() {
    for (const auto& step : std::exchange(work, {})) step();
  }
};

struct CUctx_st {
  // The default one comes first.
  std::list<CUstream_st> streams = {{this}};
};

namespace {

constexpr int kDevices = 2;
constexpr std::array<int, kDevices> kArchitectures = {90, 70};
constexpr size_t kLargestAllocation = size_t{64} << 30;

struct Allocation {
  size_t size;
  int ordinal;
};

// Never destroyed: static objects of the tests hold device memory.
struct State {
  std::mutex mutex;
  std::array<CUctx_st, kDevices> contexts;
  std::map<CUdeviceptr, Allocation> allocations;
}& state = *new State;

bool is_initialized = false;
// A plain array, which outlives the thread's destructors.
thread_local std::array<CUcontext, 8> context_stack;
thread_local size_t context_count = 0;

CUcontext current() { return context_count == 0 ? nullptr : context_stack[context_count - 1]; }
int current_ordinal() { return static_cast<int>(current() - state.contexts.data()); }

template <class Value>
CUresult give(Value* target, Value value) {
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  *target = value;
  return CUDA_SUCCESS;
}

// Runs `body` with the stream, which must be of the current context.
template <class Body>
CUresult on_stream(CUstream stream, const Body& body) {
  if (current() == nullptr || (stream != nullptr && stream->context != current())) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  const std::lock_guard lock(state.mutex);
  return body(stream != nullptr ? *stream : current()->streams.front());
}

CUresult enqueue(CUstream handle, const std::function<void()>& step) {
  return on_stream(handle, [&](CUstream_st& stream) {
    stream.work.push_back(step);
    return CUDA_SUCCESS;
  });
}

CUresult allocate(CUdeviceptr* pointer, size_t size, CUstream stream) {
  return on_stream(stream, [&](CUstream_st&) {
    if (size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (size > kLargestAllocation) return CUDA_ERROR_OUT_OF_MEMORY;
    void* pages =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    state.allocations[std::bit_cast<CUdeviceptr>(pages)] = {size, current_ordinal()};
    return give(pointer, std::bit_cast<CUdeviceptr>(pages));
  });
}

void release(CUdeviceptr pointer) {
  munmap(std::bit_cast<void*>(pointer), state.allocations.at(pointer).size);
  state.allocations.erase(pointer);
}

}  // namespace

// ---- Devices and contexts

CUresult cuInit(unsigned Flags) {
  is_initialized = Flags == 0;
  return is_initialized ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* driverVersion) { return give(driverVersion, CUDA_VERSION); }
CUresult cuGetErrorString(CUresult, const char** pStr) { return give(pStr, "refused by the emulator"); }
CUresult cuDeviceGetCount(int* count) { return give(count, kDevices); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal >= 0 && ordinal < kDevices ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int len, CUdevice) {
  std::snprintf(name, len, "Emulator");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  if (attrib == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) return give(pi, dev == 0 ? 1 : 0);
  if (attrib == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(pi, 132);
  if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(pi, kArchitectures.at(dev) / 10);
  if (attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(pi, kArchitectures.at(dev) % 10);
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return give(pctx, &state.contexts.at(dev));
}

CUresult cuCtxPushCurrent(CUcontext ctx) { return give(&context_stack.at(context_count++), ctx); }

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  return current() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : give(pctx, context_stack[--context_count]);
}

CUresult cuCtxSynchronize() {
  return on_stream(nullptr, [](CUstream_st&) {
    for (CUstream_st& stream : current()->streams) stream.drain();
    return CUDA_SUCCESS;
  });
}

// ---- Streams

CUresult cuStreamCreate(CUstream* phStream, unsigned) {
  return on_stream(nullptr, [&](CUstream_st&) {
    current()->streams.push_back({current()});
    return give(phStream, &current()->streams.back());
  });
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx) {
  if (hStream != nullptr) return give(pctx, hStream->context);
  return current() == nullptr ? CUDA_ERROR_INVALID_CONTEXT : give(pctx, current());
}

// Nothing is captured: the stream only says so.
CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode) {
  return on_stream(
      hStream, [](CUstream_st& stream) { return give(&stream.capture, CU_STREAM_CAPTURE_STATUS_ACTIVE); });
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  return on_stream(hStream, [&](CUstream_st& stream) { return give(captureStatus, stream.capture); });
}

CUresult cuStreamSynchronize(CUstream hStream) {
  return on_stream(hStream, [](CUstream_st& stream) {
    stream.drain();
    return CUDA_SUCCESS;
  });
}

// ---- Memory

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) { return allocate(dptr, bytesize, nullptr); }

CUresult cuMemFree(CUdeviceptr dptr) {
  return on_stream(nullptr, [&](CUstream_st&) {
    release(dptr);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* poolProps) {
  if (poolProps->location.id != 0) return CUDA_ERROR_NOT_SUPPORTED;
  CUmemPoolProps expected{};
  expected.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  expected.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  expected.location.id = current_ordinal();
  if (std::memcmp(poolProps, &expected, sizeof expected) != 0) return CUDA_ERROR_INVALID_VALUE;
  return give(pool, std::bit_cast<CUmemoryPool>(current()));
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attr, void*) {
  return attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* dptr, size_t bytesize, CUmemoryPool pool, CUstream hStream) {
  return std::bit_cast<CUcontext>(pool) == current() ? allocate(dptr, bytesize, hStream)
                                                     : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
  return enqueue(hStream, [=] { release(dptr); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void* srcHost, size_t ByteCount, CUstream hStream) {
  return enqueue(hStream, [=] { std::memcpy(std::bit_cast<void*>(dstDevice), srcHost, ByteCount); });
}

CUresult cuMemcpyDtoHAsync(void* dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
  return enqueue(hStream, [=] { std::memcpy(dstHost, std::bit_cast<void*>(srcDevice), ByteCount); });
}

// As the real one, it succeeds for a pointer that it does not know.
CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  const std::lock_guard lock(state.mutex);
  auto owner = state.allocations.upper_bound(ptr);
  const bool is_known = owner-- != state.allocations.begin() && ptr - owner->first < owner->second.size;
  for (unsigned i = 0; i < numAttributes; ++i) {
    if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
      *static_cast<unsigned*>(data[i]) = is_known ? CU_MEMORYTYPE_DEVICE : 0;
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      *static_cast<int*>(data[i]) = is_known ? owner->second.ordinal : CU_DEVICE_INVALID;
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return CUDA_SUCCESS;
}

// ---- Kernels

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const auto* path = static_cast<const char*>(image);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  unlink(path);
  if (std::stoi(std::strrchr(path, '_') + 1) != kArchitectures.at(current_ordinal()))
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  return library != nullptr ? give(module, static_cast<CUmodule>(library)) : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  void* entry = dlsym(hmod, (std::string(name) + "_entry").c_str());
  return entry != nullptr ? give(hfunc, static_cast<CUfunction>(entry)) : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void** kernelParams, void** extra) {
  const bool is_a_line = gridDimY == 1 && gridDimZ == 1 && blockDimY == 1 && blockDimZ == 1;
  if (!is_a_line || gridDimX == 0 || blockDimX == 0 || blockDimX > 1024 || sharedMemBytes != 0 ||
      extra != nullptr) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto* entry = std::bit_cast<const emulator::Entry*>(f);
  std::vector<std::vector<char>> copies;
  for (int i = 0; entry->sizes[i] != 0; ++i) {
    const auto* bytes = static_cast<const char*>(kernelParams[i]);
    copies.emplace_back(bytes, bytes + entry->sizes[i]);
  }
  return enqueue(hStream, [=]() mutable {
    std::vector<void*> parameters;
    for (std::vector<char>& copy : copies) parameters.push_back(copy.data());
    emulator::run_grid(*entry, gridDimX, blockDimX, parameters.data());
  });
}
