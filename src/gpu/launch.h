// From views to a kernel's arguments.
#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "gpu/runtime/runtime.h"

namespace retrograd::gpu {

using Int64 = Index;
#include "gpu/kernels/arguments.h"

// The lanes of a quad.
inline constexpr Index kLanes = 4;

// Whether a kernel that reaches this index needs 64 bits. It leaves a factor of two for the threads and tiles
// that run past the end.
constexpr bool needs_wide(Index largest) { return largest >= Index{1} << 30; }

Divisor divisor(Index value);

// With 0 for each axis of size 1, where a view's stride means nothing and may be huge.
Strides strides_of(const ConstView& view);

// Turns a call's views into bindings, and notes how far they reach.
class Binder {
 public:
  explicit Binder(const Gpu& gpu) : gpu_(gpu) {}

  // For a parameter of type Element. An absent or empty view is null. Throws unless the GPU has all of the
  // view.
  Binding elements(const char* name, const std::optional<ConstView>& view);
  // For a parameter of type char.
  Binding bytes(const char* name, const std::optional<ConstView>& view);

  // The most elements that any view has or spans.
  [[nodiscard]] Index reach() const { return reach_; }

 private:
  const Gpu& gpu_;
  Index reach_ = 0;
};

// Throws for float64.
void check_type(const Gpu& gpu, const char* name, DType dtype);

void launch(Queue& queue, const Program& program, int kernel, Index groups, std::span<const Binding> buffers,
            std::span<const std::byte> arguments);

template <class Arguments>
void launch(Queue& queue, const Program& program, Index groups, std::initializer_list<Binding> buffers,
            const Arguments& arguments, int kernel = 0) {
  // OpenCL promises 1024 bytes of arguments, and a kernel has up to 8 buffers of 16 bytes.
  static_assert(sizeof(Arguments) <= 1024 - 8 * 16);
  launch(queue, program, kernel, groups, std::span(buffers.begin(), buffers.size()),
         std::as_bytes(std::span(&arguments, 1)));
}

}  // namespace retrograd::gpu
