#include "gpu/runtime/opencl.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "gpu/runtime/opencl_memory.h"
#include "gpu/runtime/opencl_objects.h"

namespace retrograd::gpu::opencl {
namespace {

// The loader reports "none" as an error, so a failed listing is an empty one.
template <class List, class... Arguments>
std::vector<Handle> listed(List list, Arguments... arguments) {
  Uint count = 0;
  if (list(arguments..., 0, nullptr, &count) != 0) return {};
  std::vector<Handle> handles(count);
  if (list(arguments..., count, handles.data(), nullptr) != 0) return {};
  return handles;
}

const std::vector<Handle>& device_handles() {
  static const std::vector<Handle>& kDevices = *new std::vector<Handle>([] {
    std::vector<Handle> found;
    for (const Bits type : {kDeviceTypeGpu, kDeviceTypeAll}) {
      for (Handle platform : listed(api().get_platform_ids)) {
        for (Handle device : listed(api().get_device_ids, platform, type)) {
          if (std::ranges::count(found, device) == 0) found.push_back(device);
        }
      }
    }
    return found;
  }());
  return kDevices;
}

DeviceInfo info_of(Handle device) {
  const std::vector<Handle>& all = device_handles();
  const auto place = std::ranges::find(all, device);
  return {.name = place == all.end() ? "opencl" : concat("opencl:", place - all.begin()),
          .model = text_info(api().get_device_info, device, kDeviceName)};
}

Hardware hardware_of(Handle device) {
  return {
      .compute_units = static_cast<int>(info<Uint>(api().get_device_info, device, kDeviceMaxComputeUnits)),
      .is_cpu = (info<Bits>(api().get_device_info, device, kDeviceType) & kDeviceTypeCpu) != 0};
}

struct OpenClModule final : Module {
  std::vector<Owned> kernels;
  // A kernel object holds its arguments until it is enqueued.
  mutable std::mutex mutex;
};

class OpenClGpu final : public Gpu {
 public:
  OpenClGpu(Handle context, Handle device)
      : Gpu(info_of(device), hardware_of(device)),
        context_(retained(context, api().retain_context, api().release_context)),
        device_(device) {}

  [[nodiscard]] Handle context() const { return context_.get(); }

  std::shared_ptr<Memory> allocate(Index bytes) override {
    return with_address(create_buffer(context(), bytes, nullptr)->binding().handle);
  }

  [[nodiscard]] std::optional<Binding> find(const void* address, Index low, Index high) const override {
    return find_buffer(context(), address, low, high);
  }

 private:
  std::unique_ptr<Module> compile(const Program& program) override {
    const std::string source = source_of(program);
    const char* text = source.c_str();
    const Owned built = created("clCreateProgramWithSource", api().create_program, api().release_program,
                                context(), 1, &text, nullptr);
    const Status status = api().build_program(built.get(), 1, &device_, "-cl-std=CL1.2 -w", nullptr, nullptr);
    if (status != 0) {
      throw DeviceError(concat(info().name, " cannot compile the kernel '", to_string(program),
                               "' (OpenCL error ", status, "):\n",
                               text_info(api().get_build_info, built.get(), device_, kProgramBuildLog)));
    }
    auto module = std::make_unique<OpenClModule>();
    for (const char* name : kernel_names(program)) {
      module->kernels.push_back(
          created("clCreateKernel", api().create_kernel, api().release_kernel, built.get(), name));
    }
    return module;
  }

  std::shared_ptr<Memory> copy_of(std::span<const std::byte> contents) override {
    return create_buffer(context(), std::ssize(contents), contents.data());
  }

  Owned context_;
  Handle device_;
};

// The queues of one context and device share their programs.
std::shared_ptr<OpenClGpu> gpu_of(Handle context, Handle device) {
  static std::mutex mutex;
  static std::map<std::pair<Handle, Handle>, std::weak_ptr<OpenClGpu>> gpus;
  const std::lock_guard lock(mutex);
  std::erase_if(gpus, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<OpenClGpu>& known = gpus[{context, device}];
  std::shared_ptr<OpenClGpu> gpu = known.lock();
  if (!gpu) known = gpu = std::make_shared<OpenClGpu>(context, device);
  return gpu;
}

class OpenClQueue final : public Queue {
 public:
  explicit OpenClQueue(Handle queue)
      : gpu_(gpu_of(info<Handle>(api().get_queue_info, queue, kQueueContext),
                    info<Handle>(api().get_queue_info, queue, kQueueDevice))),
        queue_(retained(queue, api().retain_queue, api().release_queue)) {}

  [[nodiscard]] Gpu& gpu() const override { return *gpu_; }

  // OpenCL keeps a released buffer until the commands that use it are done.
  std::shared_ptr<Memory> scratch(Index bytes) override {
    return create_buffer(gpu_->context(), bytes, nullptr);
  }

  void launch(const Launch& launch) override {
    const auto& module = static_cast<const OpenClModule&>(launch.module);
    Handle kernel = module.kernels[launch.kernel].get();
    const std::lock_guard lock(module.mutex);
    Uint index = 0;
    const auto pass = [&](Size size, const void* value) {
      check(api().set_kernel_argument(kernel, index++, size, value), "clSetKernelArg");
    };
    for (const Binding& buffer : launch.buffers) {
      pass(sizeof(Handle), &buffer.handle);
      pass(sizeof(Index), &buffer.offset);
    }
    pass(launch.arguments.size(), launch.arguments.data());
    const Size local = launch.threads;
    const Size global = local * launch.groups;
    check(api().enqueue_kernel(queue_.get(), kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr),
          "clEnqueueNDRangeKernel");
  }

  void write(const Memory& memory, Index offset, std::span<const std::byte> source) override {
    check(api().enqueue_write(queue_.get(), memory.binding().handle, 1, offset, source.size(), source.data(),
                              0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
    // A blocking write promises only that `source` is free again.
    synchronize();
  }

  void read(const Memory& memory, Index offset, std::span<std::byte> target) override {
    check(api().enqueue_read(queue_.get(), memory.binding().handle, 1, offset, target.size(), target.data(),
                             0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  }

  void synchronize() override { check(api().finish(queue_.get()), "clFinish"); }

 private:
  std::shared_ptr<OpenClGpu> gpu_;
  Owned queue_;
};

}  // namespace

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> all;
  for (Handle device : device_handles()) all.push_back(info_of(device));
  if (all.empty()) throw DeviceError("OpenCL finds no device: install the GPU vendor's OpenCL driver");
  return all;
}

std::shared_ptr<Queue> default_queue(int number) {
  Handle device = device_handles().at(number);
  const std::array<std::intptr_t, 3> properties = {
      kContextPlatform, info<std::intptr_t>(api().get_device_info, device, kDevicePlatform), 0};
  const Owned context = created("clCreateContext", api().create_context, api().release_context,
                                properties.data(), 1, &device, nullptr, nullptr);
  const Owned queue =
      created("clCreateCommandQueue", api().create_queue, api().release_queue, context.get(), device, 0);
  return std::make_shared<OpenClQueue>(queue.get());
}

std::shared_ptr<Queue> adopt_queue(void* queue) {
  if (queue == nullptr) throw InvalidArgument("the OpenCL queue is null");
  if ((info<Bits>(api().get_queue_info, queue, kQueueProperties) & kQueueOutOfOrder) != 0) {
    throw InvalidArgument("the OpenCL queue runs out of order, but must run in order");
  }
  return std::make_shared<OpenClQueue>(queue);
}

std::shared_ptr<Memory> adopt_memory(Gpu& gpu, void* memory) {
  const auto* owner = dynamic_cast<const OpenClGpu*>(&gpu);
  if (memory == nullptr) throw InvalidArgument("the OpenCL memory is null");
  if (owner == nullptr || info<Handle>(api().get_memory_info, memory, kMemContext) != owner->context()) {
    throw InvalidArgument(concat("the OpenCL memory is not of the context of ", gpu.info().name));
  }
  return with_address(memory);
}

}  // namespace retrograd::gpu::opencl
