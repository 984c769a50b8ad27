// The CUDA runtime, on the driver's API. It works in each GPU's primary context, which is the one that
// libcudart and PyTorch use, and leaves the calling thread's current context as it found it.
#pragma once

#include <memory>
#include <vector>

#include "gpu/runtime/runtime.h"

namespace retrograd::gpu::cuda {

// DeviceError if there are none.
std::vector<DeviceInfo> devices();

// A null stream is the default one.
std::shared_ptr<Queue> adopt_stream(int ordinal, void* stream);

}  // namespace retrograd::gpu::cuda
