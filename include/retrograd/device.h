// Running on a GPU. Name a Device in a call's options, and pass views of that device's memory:
//
//   const Device gpu("opencl");
//   const DeviceBuffer dy(gpu, bytes), x(gpu, bytes);
//   ...
//   relu_grad(dy.view(type, shape), x.view(type, shape), dy.view(type, shape), {.device = &gpu});
//
// The call puts its work on the device's stream and returns. The drivers are loaded on first use.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "retrograd/export.h"
#include "retrograd/view.h"

namespace retrograd {

namespace gpu {
class Memory;
class Queue;
}  // namespace gpu

/// A GPU together with one of its streams (in OpenCL, command queues). Copies share the stream, and any
/// thread may use one.
class RETROGRAD_API Device {
 public:
  /// "cuda" or "opencl", or either with a number, as in "cuda:1". A name always gives the same stream: CUDA's
  /// default one, or a queue of the library's.
  explicit Device(std::string_view name);
  /// The caller's cudaStream_t or CUstream, in the primary context of GPU number `ordinal`.
  static Device from_cuda_stream(int ordinal, void* stream);
  /// The caller's in-order cl_command_queue, which is retained. Compiled kernels last as long as any Device
  /// or DeviceBuffer of its context.
  static Device from_opencl_queue(void* queue);
  // No moves, so that a device is never empty.
  Device(const Device&) = default;
  Device& operator=(const Device&) = default;
  ~Device() = default;

  /// Waits for all the work on the stream.
  void synchronize() const;

  /// One line for people, with the name and the model. Its wording may change.
  [[nodiscard]] std::string describe() const;

 private:
  friend class gpu::Queue;
  explicit Device(std::shared_ptr<gpu::Queue> queue);

  std::shared_ptr<gpu::Queue> queue_;
};

struct DeviceInfo {
  /// What Device's constructor takes.
  std::string name;
  std::string model;
};

/// CUDA's devices and then OpenCL's, GPUs first. A missing driver adds none.
RETROGRAD_API std::vector<DeviceInfo> list_devices();

/// Device memory, which copies of the object share. It may be destroyed while work on it is pending.
class RETROGRAD_API DeviceBuffer {
 public:
  /// The contents start out undefined.
  DeviceBuffer(const Device& device, std::int64_t size_in_bytes);
  /// The caller's cl_mem, which is retained. CUDA memory needs no buffer: see View::on_device.
  static DeviceBuffer from_opencl_memory(const Device& device, void* memory);
  // No moves, so that a buffer is never empty.
  DeviceBuffer(const DeviceBuffer&) = default;
  DeviceBuffer& operator=(const DeviceBuffer&) = default;
  ~DeviceBuffer() = default;

  /// Each copies after the work already on the device's stream, and waits for the copy.
  void write(const void* source, std::int64_t bytes, std::int64_t offset = 0) const;
  void read(void* target, std::int64_t bytes, std::int64_t offset = 0) const;

  /// A packed tensor at the start of the buffer.
  [[nodiscard]] View view(DType dtype, const Shape& shape, Layout layout = Layout::channels_first) const {
    return View(address(), dtype, shape, layout).on_device();
  }

  /// For other views. It can be added to, in OpenCL too, but the host cannot read through it.
  [[nodiscard]] void* address() const;
  [[nodiscard]] std::int64_t size_in_bytes() const { return size_in_bytes_; }

 private:
  DeviceBuffer(const Device& device, std::shared_ptr<gpu::Memory> memory, std::int64_t size_in_bytes);

  Device device_;
  std::shared_ptr<gpu::Memory> memory_;
  std::int64_t size_in_bytes_;
};

}  // namespace retrograd
