// "The result has dy's layout": its axes lie in memory in the order of dy's, without dy's gaps.
#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "retrograd/view.h"

namespace retrograd::python {

/// Outermost first.
using AxisOrder = std::array<int, kMaxRank>;

/// The stride of a broadcast axis, or of one of size 1, says nothing about the layout.
inline bool shows_layout(const ConstView& view, int axis) {
  return view.shape()[axis] > 1 && view.strides()[axis] != 0;
}

inline bool lies_in_order(const ConstView& view, const AxisOrder& order) {
  std::int64_t outer = std::numeric_limits<std::int64_t>::max();
  for (const int axis : std::span(order.data(), view.rank())) {
    if (!shows_layout(view, axis)) continue;
    if (std::abs(view.strides()[axis]) > outer) return false;
    outer = std::abs(view.strides()[axis]);
  }
  return true;
}

inline AxisOrder axis_order(const ConstView& view) {
  const int rank = view.rank();
  AxisOrder first{};
  std::iota(first.begin(), first.end(), 0);
  AxisOrder last = first;
  if (rank > 2) std::rotate(last.begin() + 1, last.begin() + 2, last.begin() + rank);

  const bool is_first = lies_in_order(view, first);
  const bool is_last = lies_in_order(view, last);
  if (is_first && is_last) {
    // One channel, or one pixel. PyTorch still tells the two layouts apart, by the strides that don't matter.
    const auto is_packed = [&](Layout layout) {
      return view.strides() == packed_strides(view.shape(), layout);
    };
    return is_packed(Layout::channels_last) && !is_packed(Layout::channels_first) ? last : first;
  }
  if (is_first || is_last) return is_first ? first : last;
  std::stable_sort(first.begin(), first.begin() + rank,
                   [&](int a, int b) { return std::abs(view.strides()[a]) > std::abs(view.strides()[b]); });
  return first;
}

inline Strides strides_like(const ConstView& model, const Shape& shape) {
  if (shape.rank() != model.rank()) return packed_strides(shape);
  const AxisOrder order = axis_order(model);
  Strides strides = shape;
  std::int64_t next = 1;
  for (int place = shape.rank() - 1; place >= 0; --place) {
    strides[order.at(place)] = next;
    next *= std::max<std::int64_t>(shape[order.at(place)], 1);
  }
  return strides;
}

}  // namespace retrograd::python
