#include "cpu/conv/tasks.h"

#include <unistd.h>

#include <algorithm>
#include <tuple>

namespace retrograd::cpu::conv {

Index cache_floats() {
  constexpr Index kKiB = 1024;
  static const Index bytes = [] {
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (const Index size = sysconf(_SC_LEVEL2_CACHE_SIZE); size > 0) return size;
#endif
    return 1024 * kKiB;
  }();
  return std::clamp(bytes, 512 * kKiB, 2048 * kKiB) / kFloatBytes;
}

Blocks::Blocks(const Geometry& geometry, Index batch, Index pixels, Index least_rows, Index row_multiple)
    : rows(geometry.rows.target),
      columns(geometry.columns.target),
      all_{{0, batch}, {0, rows}, {0, columns}} {
  // Where it can, a block holds as much of each phase.
  const auto cut = [](const Axis& axis, Index most, Index multiple) {
    const Index step = std::max(axis.target_step <= most ? axis.target_step : 1, multiple);
    return std::min(even_piece(axis.target, most, step), axis.target);
  };
  if (pixels >= rows * columns) {
    images = even_piece(batch, pixels / (rows * columns));
  } else {
    rows = cut(geometry.rows, std::max(pixels / columns, std::min(least_rows, pixels)), row_multiple);
    // Half as much again is better than rows cut in two.
    if (rows * columns > pixels * 3 / 2)
      columns = cut(geometry.columns, std::max<Index>(pixels / rows, 1), 1);
  }
  down_ = ceil_div(all_.rows.end, rows);
  across_ = ceil_div(all_.columns.end, columns);
}

Slabs::Slabs(const Layer& layer, const Panels& panels, Index blocks, int threads, double overhead)
    : groups_(layer.groups), per_group_(panels.per_group()) {
  // Enough channels for whole cache lines, and for the hardware to see a stream.
  constexpr Index kChannels = 64;
  most_groups = even_piece(groups_, kChannels / std::max(layer.depth, layer.width));

  const Index whole_tasks = blocks * ceil_div(groups_, most_groups);
  const auto time = [&](Index parts) {
    const Panel& last = panels[ceil_div(per_group_, parts) - 1];
    return static_cast<double>(ceil_div(whole_tasks * parts, threads)) *
           (static_cast<double>(last.start + last.vectors) + overhead) * static_cast<double>(most_groups);
  };
  time_ = time(1);
  for (Index parts = 2; most_groups == 1 && parts <= std::min<Index>(per_group_, threads); ++parts) {
    if (time(parts) < time_) std::tie(parts_, time_) = std::pair(parts, time(parts));
  }
}

Range Slabs::panels(Index slab) const {
  const Range own = groups(slab);
  const Range part = share(slab % parts_, parts_, own.size() * per_group_);
  return {own.begin * per_group_ + part.begin, own.begin * per_group_ + part.end};
}

}  // namespace retrograd::cpu::conv
