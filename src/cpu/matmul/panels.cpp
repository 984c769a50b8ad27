#include "cpu/matmul/panels.h"

namespace retrograd::cpu::matmul {
namespace {

Index panels_for(Index vectors, const Tile& tile) {
  if (tile.most_vectors != 3 || vectors == 1) return ceil_div(vectors, tile.most_vectors);
  // With 16 registers, panels of three need the fewest loads. Otherwise they are pairs, and an odd vector
  // joins one.
  return vectors / (vectors % 3 == 0 ? 3 : 2);
}

}  // namespace

Panels::Panels(Index groups, Index columns, const Tile& tile)
    : Panels(groups, columns, tile.lanes, panels_for(ceil_div(columns, tile.lanes), tile)) {}

Panels::Panels(Index groups, Index columns, Index lanes, Index per_group)
    : groups_(groups), lanes_(lanes), group_vectors_(ceil_div(columns, lanes)), per_group_(per_group) {
  panels_.reserve(groups * per_group);
  for (Index group = 0; group < groups; ++group) {
    for (Index i = 0; i < per_group; ++i) {
      const Range part = share(i, per_group, group_vectors_);
      panels_.push_back({group,
                         {part.begin * lanes, std::min(part.end * lanes, columns)},
                         part.size(),
                         group * group_vectors_ + part.begin});
    }
  }
}

Index Panels::count_alike(Range some) const {
  const Panel& first = panels_[some.begin];
  Index i = some.begin + 1;
  while (i < some.end && panels_[i].vectors == first.vectors && panels_[i].group == first.group) ++i;
  return i - some.begin;
}

}  // namespace retrograd::cpu::matmul
