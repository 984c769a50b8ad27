#include "cpu/conv/algorithms/tasks.h"

#include <algorithm>
#include <tuple>

namespace retrograd::cpu::conv {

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
  most_groups = even_piece(groups_, kChannels / std::max(layer.source_channels, layer.target_channels));

  const Index whole_tasks = blocks * ceil_div(groups_, most_groups);
  const auto time = [&](Index parts) {
    const Panel& last = panels[ceil_div(per_group_, parts) - 1];
    return static_cast<double>(ceil_div(whole_tasks * parts, threads)) *
           (static_cast<double>(last.first_vector + last.vectors) + overhead) *
           static_cast<double>(most_groups);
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

void prefetch_box(const Tensor& tensor, const Box& box, Prefetcher& prefetcher) {
  if (!tensor || box.rows.count <= 0 || box.columns.count <= 0) return;
  const Tensor part = tensor.part(box);
  const bool whole_rows = part.row == box.columns.count * part.column;
  const Index pixels = box.columns.count * (whole_rows ? box.rows.count : 1);
  const Index element = element_size(part.dtype);
  for (Index y = 0; y < (whole_rows ? 1 : box.rows.count) && !prefetcher.is_full(); ++y) {
    if (part.is_channels_last()) {
      prefetcher.push(part.at(0, y, 0, 0), box.channels.count * element, pixels, part.column);
    } else if (part.column == element) {
      prefetcher.push(part.at(0, y, 0, 0), pixels * element, box.channels.count, part.channel);
    }
  }
}

}  // namespace retrograd::cpu::conv
