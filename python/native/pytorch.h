// What the module asks of PyTorch. It is never linked or imported: these look for it among what is loaded.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>

#include "retrograd/executor.h"
#include "retrograd/view.h"

namespace retrograd::python::pytorch {

namespace nb = nanobind;

bool is_tensor(nb::handle object);

/// Whether the tensor's memory holds the negatives of its values.
bool is_negated(nb::handle tensor);

/// Describes a tensor's memory in some 50 ns, a fiftieth of what `__dlpack__` takes. The result points into
/// the tensor. False if this PyTorch is too old for that; a Python error for a tensor without plain memory.
bool describe(nb::handle tensor, nb::dlpack::dltensor& description);

/// A tensor from PyTorch's allocator, on `model`'s device. A null `dtype` is `model`'s.
nb::object allocate(nb::handle model, const Shape& shape, const Strides& strides, const char* dtype);

/// Tells autograd that a tensor was written to, so that a graph that saved it fails rather than misleads.
void mark_changed(nb::handle tensor);

/// The cudaStream_t on which this thread's PyTorch operators run on that GPU. It is 0, the default stream,
/// until PyTorch has used CUDA.
std::uintptr_t current_stream(int ordinal);

/// PyTorch's own threads, or null if it does not lend them. Null in a forked child too, where they may hang.
Executor* executor();

/// Without a limit, executor() uses all of PyTorch's threads.
void limit_threads(int count);

}  // namespace retrograd::python::pytorch
