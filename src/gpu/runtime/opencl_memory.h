// A cl_mem has no address, but a view is made of one. So each buffer that views can see reserves a range of
// the host's address space, with no memory behind it. Slicing and the overlap checks then work as they do for
// any pointer, and a launch turns the address back into the buffer and an offset.
#pragma once

#include <memory>
#include <optional>

#include "gpu/runtime/opencl_api.h"
#include "gpu/runtime/runtime.h"

namespace retrograd::gpu::opencl {

// For the library's own use: it has no address. `contents` may be null.
std::shared_ptr<Memory> create_buffer(Handle context, Index bytes, const void* contents);

// Retains the buffer. One that has an address already keeps it.
std::shared_ptr<Memory> with_address(Handle buffer);

// As Gpu::find.
std::optional<Binding> find_buffer(Handle context, const void* address, Index low, Index high);

}  // namespace retrograd::gpu::opencl
