// A geometry, with the kernels that will compute it.
#pragma once

#include <vector>

#include "cpu/conv/geometry.h"
#include "cpu/conv/kernels/kernels.h"

namespace retrograd::cpu::conv {

// Neighbouring target channels of one group, as wide as a register tile. The filter is packed by panel.
struct Panel {
  Index group;
  Range channels;  // Within the group.
  Index vectors;
  Index start;  // The vectors in all earlier panels, of all groups.
};

// Cuts each group's `width` channels into panels of nearly equal size. They are numbered across the groups.
class Panels {
 public:
  Panels(Index groups, Index width, const TileKernels& tile)
      : Panels(groups, width, tile.lanes, tile.panels_for(ceil_div(width, tile.lanes))) {}
  Panels(Index groups, Index width, Index lanes, Index per_group)
      : groups_(groups), lanes_(lanes), vectors_(ceil_div(width, lanes)), per_group_(per_group) {
    for (Index group = 0; group < groups; ++group) {
      for (Index i = 0; i < per_group_; ++i) {
        const Range part = share(i, per_group_, vectors_);
        panels_.push_back({group,
                           {part.begin * lanes_, std::min(part.end * lanes_, width)},
                           part.size(),
                           group * vectors_ + part.begin});
      }
    }
  }

  [[nodiscard]] Index size() const { return groups_ * per_group_; }
  [[nodiscard]] Index per_group() const { return per_group_; }
  [[nodiscard]] Index vectors() const { return groups_ * vectors_; }
  [[nodiscard]] Index most_floats() const { return ceil_div(vectors_, per_group_) * lanes_; }

  const Panel& operator[](Index i) const { return panels_[i]; }

  // How many of `some`, from the first on, have its group and its width.
  [[nodiscard]] Index alike(Range some) const {
    const Panel& first = panels_[some.begin];
    Index i = some.begin + 1;
    while (i < some.end && panels_[i].vectors == first.vectors && panels_[i].group == first.group) ++i;
    return i - some.begin;
  }

  // Cycles per pixel and step of depth. A tile of one vector waits for its loads.
  [[nodiscard]] double cycles() const {
    return static_cast<double>(vectors()) * (vectors_ == 1 ? 0.65 : 0.5);
  }

 private:
  Index groups_;
  Index lanes_;
  Index vectors_;
  Index per_group_;
  std::vector<Panel> panels_;
};

struct Layer : Geometry {
  Layer(const ConvProblem& problem, Direction way, Isa isa) : Geometry(problem, way), kernels(isa) {}

  [[nodiscard]] Span sources_of(Range some_groups) const {
    return {some_groups.begin * depth, some_groups.size() * depth};
  }
  [[nodiscard]] Span targets_of(const Panels& panels, Range some) const {
    const Panel& first = panels[some.begin];
    const Panel& last = panels[some.end - 1];
    const Index begin = first.group * width + first.channels.begin;
    return {begin, last.group * width + last.channels.end - begin};
  }
  [[nodiscard]] bool groups_start_on_vectors() const { return groups == 1 || width % kernels.lanes == 0; }

  Kernels kernels;
};

}  // namespace retrograd::cpu::conv
