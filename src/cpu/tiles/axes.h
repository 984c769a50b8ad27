// A nest of loops that walks several tensors at once. Sorting it by stride and merging what is contiguous
// leaves one or two axes of most problems, whatever their rank and layout.
#pragma once

#include <array>

#include "core/index.h"

namespace retrograd::cpu {

// One number for each operand, in elements. Batch norm has nine tensors, and a tile counts its row and
// column.
inline constexpr int kMaxOperands = 11;
using Offsets = std::array<Index, kMaxOperands>;

struct Axis {
  Index size = 1;
  Offsets strides{};
};

// Innermost first.
class Axes {
 public:
  // Adds an outermost axis, unless its size is 1.
  void add(const Axis& axis) {
    if (axis.size != 1) axes_[rank_++] = axis;
  }

  // Orders the axes as they lie in the memory of `leader`, and joins those that every operand steps through
  // as one.
  void simplify(int leader);

  // The axis on which `operand` takes its shortest step other than 0, or rank() if there is none.
  [[nodiscard]] int innermost(int operand) const;

  // Takes an axis out. Beyond the last, that is one of size 1.
  Axis take(int position);

  // Keeps every `step`th point of an axis. The step divides its size.
  void coarsen(int position, Index step);

  [[nodiscard]] int rank() const { return rank_; }
  const Axis& operator[](int position) const { return axes_[position]; }
  [[nodiscard]] Index count() const;

  // Where point number `flat` of the nest lies, from `origin`.
  [[nodiscard]] Offsets locate(Index flat, Offsets origin = {}) const;

 private:
  std::array<Axis, kMaxRank> axes_;
  int rank_ = 0;
};

}  // namespace retrograd::cpu
