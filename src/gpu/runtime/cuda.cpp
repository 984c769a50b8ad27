#include "gpu/runtime/cuda.h"

#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <optional>

#include "gpu/runtime/cuda_api.h"
#include "gpu/runtime/failure.h"
#include "gpu/runtime/nvrtc.h"

namespace retrograd::gpu::cuda {
namespace {

const Api& api() {
  static const Api& kApi = *new Api;  // Never destroyed: other static objects may hold devices.
  return kApi;
}

void check(Status status, const char* call) {
  if (status == 0) return;
  const char* reason = nullptr;
  api().get_error_string(status, &reason);
  const std::string failure =
      concat(call, " failed with CUDA error ", status, ": ", reason != nullptr ? reason : "unknown");
  if (status == kOutOfMemory) throw OutOfMemory(failure);
  throw DeviceError(failure);
}

void check_allocation(Status status, const char* call, Index bytes) {
  if (status == kOutOfMemory) throw OutOfMemory(concat("the device has no room for ", bytes, " bytes"));
  check(status, call);
}

// Calls a function that returns its result through its first parameter.
template <class Value, class... Parameters, class... Arguments>
Value query(const char* call, Status (*get)(Value*, Parameters...), Arguments... arguments) {
  Value value{};
  check(get(&value, arguments...), call);
  return value;
}

int device_count() {
  check(api().init(0), "cuInit");
  return query("cuDeviceGetCount", api().get_device_count);
}

int device_at(int ordinal) { return query("cuDeviceGet", api().get_device, ordinal); }

int attribute_of(int ordinal, int attribute) {
  return query("cuDeviceGetAttribute", api().get_device_attribute, attribute, device_at(ordinal));
}

DeviceInfo info_of(int ordinal) {
  std::array<char, 256> model{};
  check(api().get_device_name(model.data(), model.size() - 1, device_at(ordinal)), "cuDeviceGetName");
  return {.name = concat("cuda:", ordinal), .model = model.data()};
}

// Makes a context current for a scope.
class Current {
 public:
  explicit Current(Handle context) { check(api().push_context(context), "cuCtxPushCurrent"); }
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current() {
    Handle popped = nullptr;
    api().pop_context(&popped);
  }
};

class CudaMemory final : public Memory {
 public:
  // With a stream, the memory is that stream's scratch.
  CudaMemory(Handle context, Pointer pointer, Index size, std::optional<Handle> stream)
      : Memory(size), context_(context), pointer_(pointer), stream_(stream) {}

  // At exit the driver may have shut down, and has then freed everything.
  ~CudaMemory() override {
    if (is_forked_child() || api().push_context(context_) != 0) return;
    if (stream_) {
      api().free_async(pointer_, *stream_);
    } else {
      // cuMemFree usually waits for pending work, but does not promise to.
      api().synchronize_context();
      api().free(pointer_);
    }
    api().pop_context(&context_);
  }

  [[nodiscard]] Binding binding() const override { return {.handle = address()}; }
  [[nodiscard]] void* address() const override { return std::bit_cast<void*>(pointer_); }

 private:
  Handle context_;
  Pointer pointer_;
  std::optional<Handle> stream_;
};

Pointer pointer_to(const void* address, Index offset) { return std::bit_cast<Pointer>(address) + offset; }

struct CudaModule final : Module {
  std::vector<Handle> functions;
};

// It lives as long as the process, and so do its context, modules, pool and stream.
class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int ordinal)
      : Gpu(info_of(ordinal), {.compute_units = attribute_of(ordinal, kMultiprocessorCount)}),
        ordinal_(ordinal),
        context_(query("cuDevicePrimaryCtxRetain", api().retain_primary_context, device_at(ordinal))) {
    const Current current(context_);
    table_stream_ = query("cuStreamCreate", api().create_stream, kStreamNonBlocking);
    if (attribute_of(ordinal, kHasPools) == 0) return;
    // A pool of our own, since the default one hands its memory back whenever anyone waits. This is room for
    // the largest packed filters.
    std::uint64_t kept_bytes = std::uint64_t{64} << 20;
    const PoolProperties properties{.location_id = ordinal};
    pool_ = query("cuMemPoolCreate", api().create_pool, &properties);
    check(api().set_pool_attribute(pool_, kPoolReleaseThreshold, &kept_bytes), "cuMemPoolSetAttribute");
  }

  [[nodiscard]] Handle context() const { return context_; }
  // Null on a GPU without pools, as many virtual ones are.
  [[nodiscard]] Handle pool() const { return pool_; }

  std::shared_ptr<Memory> allocate(Index bytes) override {
    const Current current(context_);
    Pointer pointer = 0;
    check_allocation(api().allocate(&pointer, std::max<Index>(bytes, 1)), "cuMemAlloc", bytes);
    return std::make_shared<CudaMemory>(context_, pointer, bytes, std::nullopt);
  }

  // Only the two ends are asked about, since an allocator may map one tensor from many allocations.
  [[nodiscard]] std::optional<Binding> find(const void* address, Index low, Index high) const override {
    const Current current(context_);
    if (!owns(pointer_to(address, low)) || !owns(pointer_to(address, high - 1))) return std::nullopt;
    return Binding{.handle = const_cast<void*>(address)};
  }

 private:
  [[nodiscard]] bool owns(Pointer pointer) const {
    unsigned type = 0;
    int ordinal = -1;
    std::array attributes = {kPointerMemoryType, kPointerDeviceOrdinal};
    std::array<void*, 2> values = {&type, &ordinal};
    check(api().get_pointer_attributes(attributes.size(), attributes.data(), values.data(), pointer),
          "cuPointerGetAttributes");
    return type == kMemoryTypeDevice && ordinal == ordinal_;
  }

  std::unique_ptr<Module> compile(const Program& program) override {
    if (!nvrtc_) {
      nvrtc_.emplace(
          query("cuDriverGetVersion", api().get_version) / 1000,
          10 * attribute_of(ordinal_, kCapabilityMajor) + attribute_of(ordinal_, kCapabilityMinor));
    }
    const std::string image = nvrtc_->compile(program).image;
    const Current current(context_);
    Handle loaded = query("cuModuleLoadData", api().load_module, image.c_str());
    auto module = std::make_unique<CudaModule>();
    for (const char* name : kernel_names(program)) {
      module->functions.push_back(query("cuModuleGetFunction", api().get_function, loaded, name));
    }
    return module;
  }

  // On a stream of its own, so as not to wait for the caller's work.
  std::shared_ptr<Memory> copy_of(std::span<const std::byte> contents) override {
    std::shared_ptr<Memory> memory = allocate(std::ssize(contents));
    const Current current(context_);
    check(api().copy_to_device(pointer_to(memory->address(), 0), contents.data(), contents.size(),
                               table_stream_),
          "cuMemcpyHtoDAsync");
    check(api().synchronize_stream(table_stream_), "cuStreamSynchronize");
    return memory;
  }

  int ordinal_;
  Handle context_;
  Handle table_stream_ = nullptr;
  Handle pool_ = nullptr;
  // Chosen by the first compilation. Gpu::module runs one at a time.
  std::optional<Nvrtc> nvrtc_;
};

CudaGpu& gpu_at(int ordinal) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, CudaGpu>;
  const std::lock_guard lock(mutex);
  if (const auto known = gpus.find(ordinal); known != gpus.end()) return known->second;
  if (const int count = device_count(); ordinal < 0 || ordinal >= count) {
    throw DeviceError(concat("there is no cuda:", ordinal, " among the ", count, " CUDA devices"));
  }
  return gpus.try_emplace(ordinal, ordinal).first->second;
}

class CudaQueue final : public Queue {
 public:
  CudaQueue(CudaGpu& gpu, Handle stream) : gpu_(gpu), stream_(stream) {
    const Current current(gpu_.context());
    Handle owner = nullptr;
    check(api().get_stream_context(stream, &owner), "cuStreamGetCtx");
    if (owner != gpu_.context()) {
      throw InvalidArgument(concat("the stream is not of the primary context of ", gpu_.info().name));
    }
  }

  [[nodiscard]] Gpu& gpu() const override { return gpu_; }

  // A graph would keep the address of a table that we are free to drop.
  void check_usable() const override {
    const Current current(gpu_.context());
    int capture = 0;
    check(api().is_capturing(stream_, &capture), "cuStreamIsCapturing");
    if (capture != 0)
      throw DeviceError("the stream is being captured into a CUDA graph, which is not supported");
  }

  std::shared_ptr<Memory> scratch(Index bytes) override {
    if (gpu_.pool() == nullptr) return gpu_.allocate(bytes);
    const Current current(gpu_.context());
    Pointer pointer = 0;
    check_allocation(api().allocate_async(&pointer, std::max<Index>(bytes, 1), gpu_.pool(), stream_),
                     "cuMemAllocFromPoolAsync", bytes);
    return std::make_shared<CudaMemory>(gpu_.context(), pointer, bytes, stream_);
  }

  void launch(const Launch& launch) override {
    // The driver copies each parameter before it returns, and writes to none.
    std::vector<void*> parameters;
    parameters.reserve(launch.buffers.size() + 1);
    for (const Binding& buffer : launch.buffers) parameters.push_back(const_cast<void**>(&buffer.handle));
    parameters.push_back(const_cast<std::byte*>(launch.arguments.data()));
    const Current current(gpu_.context());
    check(api().launch(static_cast<const CudaModule&>(launch.module).functions[launch.kernel],
                       static_cast<unsigned>(launch.groups), 1, 1, launch.threads, 1, 1, 0, stream_,
                       parameters.data(), nullptr),
          "cuLaunchKernel");
  }

  void write(const Memory& memory, Index offset, std::span<const std::byte> source) override {
    const Current current(gpu_.context());
    check(api().copy_to_device(pointer_to(memory.address(), offset), source.data(), source.size(), stream_),
          "cuMemcpyHtoDAsync");
    synchronize();
  }

  void read(const Memory& memory, Index offset, std::span<std::byte> target) override {
    const Current current(gpu_.context());
    check(api().copy_to_host(target.data(), pointer_to(memory.address(), offset), target.size(), stream_),
          "cuMemcpyDtoHAsync");
    synchronize();
  }

  void synchronize() override {
    const Current current(gpu_.context());
    check(api().synchronize_stream(stream_), "cuStreamSynchronize");
  }

 private:
  CudaGpu& gpu_;
  Handle stream_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  const int count = device_count();
  if (count == 0) throw DeviceError("the CUDA driver finds no device");
  std::vector<DeviceInfo> all;
  all.reserve(count);
  for (int ordinal = 0; ordinal < count; ++ordinal) all.push_back(info_of(ordinal));
  return all;
}

std::shared_ptr<Queue> adopt_stream(int ordinal, void* stream) {
  return std::make_shared<CudaQueue>(gpu_at(ordinal), stream);
}

}  // namespace retrograd::gpu::cuda
