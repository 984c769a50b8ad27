// The kernels of pooling and resampling.
#pragma once

#include "network/cpu/kernel.h"
#include "network/layers/max_pool.h"

namespace retrograd::network {

Kernel kernel_of(const MaxPool& layer, const Binding& binding);
Kernel kernel_of(const Transposed<MaxPool>& gradient, const Binding& binding);

// `rows` and `columns` have the weights of the forward direction.
Kernel weighted_sum(const ResampleTable& rows, const ResampleTable& columns, Direction direction,
                    const Binding& binding);

template <class Kind>
concept WeightedSum = requires {
  &Kind::table;
};

template <WeightedSum Kind>
Kernel kernel_of(const Kind& layer, const Binding& binding) {
  const auto table = [&](int axis) { return layer.table(axis, binding.input(), binding.result()); };
  return weighted_sum(table(2), table(3), kForward, binding);
}

template <WeightedSum Kind>
Kernel kernel_of(const Transposed<Kind>& gradient, const Binding& binding) {
  const auto table = [&](int axis) { return gradient.layer.table(axis, binding.result(), binding.input()); };
  return weighted_sum(table(2), table(3), kBackward, binding);
}

}  // namespace retrograd::network
