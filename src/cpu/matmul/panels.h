// How the columns of a right operand are cut into panels, each as wide as a register tile.
#pragma once

#include <vector>

#include "core/range.h"
#include "cpu/matmul/tile.h"

namespace retrograd::cpu::matmul {

struct Panel {
  Index group;
  Range columns;  // Within the group.
  Index vectors;
  Index first_vector;  // How many vectors all earlier panels have, in all groups.
};

// A right operand is one or more groups of columns, side by side. Each group is a matrix of its own, as in a
// grouped convolution. It is cut into panels of nearly equal width, which are numbered across the groups.
class Panels {
 public:
  Panels(Index groups, Index columns, const Tile& tile);
  Panels(Index groups, Index columns, Index lanes, Index per_group);

  [[nodiscard]] Index size() const { return std::ssize(panels_); }
  [[nodiscard]] Index per_group() const { return per_group_; }
  [[nodiscard]] Index vectors() const { return groups_ * group_vectors_; }
  // These count the padding to whole vectors.
  [[nodiscard]] Index group_columns() const { return group_vectors_ * lanes_; }
  [[nodiscard]] Index all_columns() const { return vectors() * lanes_; }
  [[nodiscard]] Index most_columns() const { return ceil_div(group_vectors_, per_group_) * lanes_; }

  const Panel& operator[](Index i) const { return panels_[i]; }

  // How many of `some`, from the first on, have the same group and width.
  [[nodiscard]] Index count_alike(Range some) const;

 private:
  Index groups_;
  Index lanes_;
  Index group_vectors_;
  Index per_group_;
  std::vector<Panel> panels_;
};

}  // namespace retrograd::cpu::matmul
