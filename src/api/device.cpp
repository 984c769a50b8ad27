#include "retrograd/device.h"

#include <array>
#include <charconv>
#include <map>
#include <mutex>
#include <utility>

#include "core/checker.h"
#include "gpu/runtime/cuda.h"
#include "gpu/runtime/failure.h"
#include "gpu/runtime/library.h"
#include "gpu/runtime/opencl.h"

namespace retrograd {
namespace {

using gpu::Queue;

struct Runtime {
  std::string_view name;
  std::vector<DeviceInfo> (*devices)();
  std::shared_ptr<Queue> (*default_queue)(int number);
};

constexpr std::array<Runtime, 2> kRuntimes = {{
    {"cuda", gpu::cuda::devices, [](int number) { return gpu::cuda::adopt_stream(number, nullptr); }},
    {"opencl", gpu::opencl::devices, gpu::opencl::default_queue},
}};

std::pair<const Runtime*, int> parse(std::string_view name) {
  const std::size_t colon = name.find(':');
  const std::string_view digits = colon == std::string_view::npos ? "0" : name.substr(colon + 1);
  int number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  for (const Runtime& runtime : kRuntimes) {
    if (runtime.name == name.substr(0, colon) && error == std::errc() && end == digits.end() && number >= 0) {
      return {&runtime, number};
    }
  }
  throw InvalidArgument(concat("the name is '", name, "', but must be like 'cuda', 'opencl' or 'opencl:1'"));
}

std::shared_ptr<Queue> queue_named(std::string_view name) {
  const auto [runtime, number] = parse(name);
  static std::mutex mutex;
  // Never destroyed: by then a driver may have shut down.
  static auto& queues = *new std::map<std::pair<const Runtime*, int>, std::shared_ptr<Queue>>;
  const std::lock_guard lock(mutex);
  if (const auto known = queues.find({runtime, number}); known != queues.end()) return known->second;
  if (const std::vector<DeviceInfo> all = runtime->devices(); number >= std::ssize(all)) {
    throw DeviceError(concat("there is no ", name, ": the last is ", all.back().name));
  }
  return queues[{runtime, number}] = runtime->default_queue(number);
}

template <class Open>
std::shared_ptr<Queue> opened(const Open& open) {
  return gpu::in_the_name_of("Device", [&] {
    gpu::refuse_forked_child();
    return open();
  });
}

// Whether there is anything to copy.
bool check_copy(const char* operation, const void* host, Index bytes, Index offset, Index size) {
  const Checker check(operation);
  if (bytes < 0 || offset < 0 || bytes > size - offset) {
    check.fail(bytes, " bytes from offset ", offset, " do not lie in a buffer of ", size, " bytes");
  }
  if (bytes > 0 && host == nullptr) check.fail("the host pointer is null");
  return bytes > 0;
}

}  // namespace

Device::Device(std::shared_ptr<Queue> queue) : queue_(std::move(queue)) {}

Device::Device(std::string_view name) : Device(opened([&] { return queue_named(name); })) {}

Device Device::from_cuda_stream(int ordinal, void* stream) {
  return Device(opened([&] { return gpu::cuda::adopt_stream(ordinal, stream); }));
}

Device Device::from_opencl_queue(void* queue) {
  return Device(opened([&] { return gpu::opencl::adopt_queue(queue); }));
}

void Device::synchronize() const {
  gpu::in_the_name_of("Device::synchronize", [&] { Queue::of(*this).synchronize(); });
}

std::string Device::describe() const {
  const DeviceInfo& info = queue_->gpu().info();
  return concat(info.name, " (", info.model, ")");
}

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> all;
  if (gpu::is_forked_child()) return all;
  for (const Runtime& runtime : kRuntimes) {
    try {
      for (DeviceInfo& info : runtime.devices()) all.push_back(std::move(info));
    } catch (const DeviceError&) {
      // Asking for one of its devices by name gives the reason.
      continue;
    }
  }
  return all;
}

DeviceBuffer::DeviceBuffer(const Device& device, std::shared_ptr<gpu::Memory> memory,
                           std::int64_t size_in_bytes)
    : device_(device), memory_(std::move(memory)), size_in_bytes_(size_in_bytes) {}

DeviceBuffer::DeviceBuffer(const Device& device, std::int64_t size_in_bytes)
    : device_(device), size_in_bytes_(size_in_bytes) {
  if (size_in_bytes < 0)
    Checker("DeviceBuffer").fail("the size is ", size_in_bytes, ", but must not be negative");
  memory_ =
      gpu::in_the_name_of("DeviceBuffer", [&] { return Queue::of(device).gpu().allocate(size_in_bytes); });
}

DeviceBuffer DeviceBuffer::from_opencl_memory(const Device& device, void* memory) {
  const std::shared_ptr<gpu::Memory> adopted = gpu::in_the_name_of(
      "DeviceBuffer", [&] { return gpu::opencl::adopt_memory(Queue::of(device).gpu(), memory); });
  return {device, adopted, adopted->size()};
}

void DeviceBuffer::write(const void* source, std::int64_t bytes, std::int64_t offset) const {
  constexpr const char* kOperation = "DeviceBuffer::write";
  if (!check_copy(kOperation, source, bytes, offset, size_in_bytes_)) return;
  gpu::in_the_name_of(kOperation, [&] {
    Queue::of(device_).write(*memory_, offset, std::span(static_cast<const std::byte*>(source), bytes));
  });
}

void DeviceBuffer::read(void* target, std::int64_t bytes, std::int64_t offset) const {
  constexpr const char* kOperation = "DeviceBuffer::read";
  if (!check_copy(kOperation, target, bytes, offset, size_in_bytes_)) return;
  gpu::in_the_name_of(kOperation, [&] {
    Queue::of(device_).read(*memory_, offset, std::span(static_cast<std::byte*>(target), bytes));
  });
}

void* DeviceBuffer::address() const { return memory_->address(); }

}  // namespace retrograd
