#include "gpu/launch.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "core/text.h"
#include "retrograd/error.h"

namespace retrograd::gpu {

// Granlund and Montgomery's method: n / value = (high half of n * multiplier, plus n) >> shift.
Divisor divisor(Index value) {
  const auto whole = static_cast<std::uint64_t>(std::max<Index>(value, 1));
  Divisor result{.value = static_cast<Index>(whole), .multiplier = 0, .shift = 0};
  if (needs_wide(result.value)) return result;
  result.shift = std::bit_width(whole - 1);
  result.multiplier = static_cast<unsigned>((((std::uint64_t{1} << result.shift) - whole) << 32) / whole + 1);
  return result;
}

Strides strides_of(const ConstView& view) {
  Strides strides = view.strides();
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 1 || element_count(view.shape()) == 0) strides[axis] = 0;
  }
  return strides;
}

Binding Binder::bytes(const char* name, const std::optional<ConstView>& view) {
  if (!view || element_count(view->shape()) == 0) return {};
  Index low = 0;
  Index high = 1;
  for (int axis = 0; axis < view->rank(); ++axis) {
    const Index span = (view->shape()[axis] - 1) * view->strides()[axis];
    (span < 0 ? low : high) += span;
  }
  reach_ = std::max({reach_, high - low, element_count(view->shape())});
  const Index size = element_size(view->dtype());
  const std::optional<Binding> binding = gpu_.find(view->data(), low * size, high * size);
  if (!binding) {
    throw InvalidArgument(concat(name, " spans ", (high - low) * size, " bytes at ", view->data(),
                                 ", which do not lie in a buffer of ", gpu_.info().name));
  }
  return *binding;
}

Binding Binder::elements(const char* name, const std::optional<ConstView>& view) {
  Binding binding = bytes(name, view);
  if (view) binding.offset /= element_size(view->dtype());
  return binding;
}

void check_type(const Gpu& gpu, const char* name, DType dtype) {
  if (dtype != DType::float64) return;
  throw InvalidType(
      concat(name, " is float64, but ", gpu.info().name, " takes float32, float16 or bfloat16"));
}

void launch(Queue& queue, const Program& program, int kernel, Index groups, std::span<const Binding> buffers,
            std::span<const std::byte> arguments) {
  if (groups == 0) return;
  if (groups > std::numeric_limits<std::int32_t>::max()) {
    throw InvalidArgument(
        concat("the problem needs ", groups, " work-groups, but a GPU's limit is 2^31 - 1"));
  }
  queue.launch({.module = queue.gpu().module(program),
                .kernel = kernel,
                .groups = groups,
                .threads = thread_count(program),
                .buffers = buffers,
                .arguments = arguments});
}

}  // namespace retrograd::gpu
