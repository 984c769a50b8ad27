// Index arithmetic, all of it in 64 bits.
#pragma once

#include <cstdint>
#include <optional>

#include "retrograd/view.h"

namespace retrograd {

using Index = std::int64_t;

// No tensor has more elements than this, or spans more, so sums and byte counts of offsets cannot overflow.
inline constexpr Index kMaxElements = Index{1} << 48;

// For a positive divisor and a dividend of either sign.
constexpr Index floor_div(Index a, Index b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr Index ceil_div(Index a, Index b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// The size of the pieces when `total` is cut into equal pieces of at most about `most`, in steps of `step`.
constexpr Index even_piece(Index total, Index most, Index step = 1) {
  if (total <= 0) return step;
  return round_up(ceil_div(total, ceil_div(total, most < step ? step : most)), step);
}

// Nothing where a size is negative, or the sizes other than 0 multiply to more than kMaxElements.
inline std::optional<Index> checked_element_count(const Shape& shape) {
  Index product = 1;
  bool empty = false;
  for (const Index size : shape) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(product, size == 0 ? 1 : size, &product)) return std::nullopt;
    if (product > kMaxElements) return std::nullopt;
  }
  return empty ? 0 : product;
}

// For a shape that has been checked.
inline Index element_count(const Shape& shape) {
  Index product = 1;
  for (const Index size : shape) product *= size;
  return product;
}

// The offset of element number `flat`, counting in row-major order.
inline Index offset_of(Index flat, const Shape& shape, const Strides& strides) {
  Index offset = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    offset += flat % shape[axis] * strides[axis];
    flat /= shape[axis];
  }
  return offset;
}

}  // namespace retrograd
