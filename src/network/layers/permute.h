// A view with the axes in another order. The batch stays first.
#pragma once

#include <utility>

#include "network/layer.h"

namespace retrograd::network {

struct Permute {
  static const char* name() { return "permute"; }

  // Exchanges two axes of a value with this rank.
  static Permute swapping(int first, int second, int rank) {
    const std::array<Index, kMaxRank> in_order{0, 1, 2, 3, 4, 5, 6, 7};
    Dims order(std::span<const Index>(in_order.data(), rank));
    std::swap(order[first], order[second]);
    return {order};
  }

  [[nodiscard]] Types results(const Checker& /*check*/, const Shapes& inputs) const {
    return {{reordered(inputs[0])}};
  }

  [[nodiscard]] Strided view(const Shape& /*from*/, const Strided& input) const {
    return {reordered(input.strides), input.offset};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const {
    Dims inverse = order;
    for (int axis = 0; axis < order.rank(); ++axis) inverse[static_cast<int>(order[axis])] = axis;
    return backward.add(Permute{inverse}, {backward.dy});
  }

  [[nodiscard]] Dims reordered(const Dims& dims) const {
    Dims result = dims;
    for (int axis = 0; axis < order.rank(); ++axis) result[axis] = dims[static_cast<int>(order[axis])];
    return result;
  }

  Dims order;  // For each axis of the result, that of the input.
};

}  // namespace retrograd::network
