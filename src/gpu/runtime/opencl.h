// The OpenCL runtime.
#pragma once

#include <memory>
#include <vector>

#include "gpu/runtime/runtime.h"

namespace retrograd::gpu::opencl {

// Of every platform, GPUs first. DeviceError if there are none.
std::vector<DeviceInfo> devices();

// The library's own queue on one of devices().
std::shared_ptr<Queue> default_queue(int number);

// The caller's cl_command_queue and cl_mem.
std::shared_ptr<Queue> adopt_queue(void* queue);
std::shared_ptr<Memory> adopt_memory(Gpu& gpu, void* memory);

}  // namespace retrograd::gpu::opencl
