// Ranges of indices, and the ways to cut one into pieces.
#pragma once

#include <algorithm>

#include "core/index.h"

namespace retrograd {

// [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] Index size() const { return end > begin ? end - begin : 0; }
  [[nodiscard]] bool holds(Index i) const { return i >= begin && i < end; }
  [[nodiscard]] bool meets(Range other) const { return begin < other.end && other.begin < end; }
};

// Piece `i` of [0, total), cut every `size`.
inline Range piece(Index i, Index size, Index total) { return {i * size, std::min(total, (i + 1) * size)}; }

// Part `i` of [0, total), cut into `parts` that differ by at most 1.
inline Range share(Index i, Index parts, Index total) {
  const auto start = [&](Index j) { return total / parts * j + std::min(j, total % parts); };
  return {start(i), start(i + 1)};
}

// The u in [0, count) for which first + u * step lies in `range`.
inline Range steps_within(Range range, Index first, Index step, Index count) {
  const Index begin = std::clamp<Index>(ceil_div(range.begin - first, step), 0, count);
  return {begin, std::clamp(ceil_div(range.end - first, step), begin, count)};
}

}  // namespace retrograd
