#include "cpu/conv/algorithms/stencils.h"

#include <algorithm>

#include "cpu/conv/kernels/stencil.h"

namespace retrograd::cpu::conv {
namespace {

// Places of one side along one axis: those of tile i start at first + i * step.
struct Places {
  // Counted from the first that exists.
  [[nodiscard]] Index at(Index tile, Index j) const { return first + tile * step + j; }
  [[nodiscard]] bool holds(Index place) const { return place >= 0 && place < existing; }
  // How many tiles from `tile` on have all their places.
  [[nodiscard]] Index whole_from(Index tile) const {
    return at(tile, 0) < 0 ? 0 : std::max<Index>(floor_div(existing - count - at(tile, 0), step) + 1, 0);
  }

  Index first;
  Index step;
  Index count;  // In a tile.
  Index existing;
};

// How tiles of `size` targets cover a block along one axis.
struct TiledAxis {
  TiledAxis(const Stencil& stencil, int size, const Axis& axis, Range block, Range read) {
    const Index pad = axis.forward.pad_before;
    Index target = block.begin;
    Index source = target * stencil.source_step + axis.origin;
    if (stencil.target_step == 2) {
      target -= (target + pad + stencil.parity) % 2;
      source = (target + pad - stencil.parity) / 2 - stencil.halo();
    }
    tiles = ceil_div(block.end - target, size);
    sources = {source - read.begin, stencil.advance(size), stencil.sources(size), read.size()};
    targets = {target - block.begin, size, size, block.size()};
  }

  [[nodiscard]] Index whole_from(Index tile) const {
    return std::min(sources.whole_from(tile), targets.whole_from(tile));
  }

  Index tiles;
  Places sources{};
  Places targets{};
};

template <class Byte>
void point_at(const Tensor& tensor, const Places& rows, Index u, const Places& columns, Index v, float* spare,
              Byte** to) {
  for (Index i = 0; i < rows.count; ++i) {
    const Index y = rows.at(u, i);
    for (Index j = 0; j < columns.count; ++j) {
      const Index x = columns.at(v, j);
      *to++ = rows.holds(y) && columns.holds(x) ? const_cast<Byte*>(tensor.at(0, y, x, 0))
                                                : reinterpret_cast<Byte*>(spare);
    }
  }
}

}  // namespace

std::optional<std::size_t> find_stencil(const Layer& layer) {
  for (std::size_t i = 0; layer.source_channels == layer.target_channels && i < kStencils.size(); ++i) {
    const auto fits = [&stencil = kStencils[i]](const Axis& axis) {
      return axis.forward.taps == stencil.taps && axis.forward.dilation == 1 &&
             axis.source_step == stencil.source_step && axis.target_step == stencil.target_step;
    };
    const Index parity = layer.rows.forward.pad_before % layer.rows.target_step;
    if (!kStencils[i].serves(layer.target_channels > 1, layer.kernels.registers)) continue;
    if (fits(layer.rows) && fits(layer.columns) && kStencils[i].parity == parity) return i;
  }
  return std::nullopt;
}

bool stencil_is_flipped(const Layer& layer) {
  return layer.direction == Direction::backward && layer.rows.target_step == 1;
}

void run_stencil(const Layer& layer, std::size_t index, const LaneWork& work, float* spare) {
  constexpr Index kLeastPrefetchBytes = 1024;
  const Stencil& stencil = kStencils[index];
  const TiledAxis down(stencil, stencil.rows, layer.rows, work.block.rows, work.sources.rows);
  const TiledAxis across(stencil, stencil.columns, layer.columns, work.block.columns, work.sources.columns);
  const Tensor from(work.from);
  const StencilKernel kernel = stencil_kernel(layer.kernels.isa, index, layer.target_channels, work.to.dtype);
  const auto distance = [&](bool wanted, const Tensor& tensor, Index step) {
    return wanted && tensor.column == work.channels * tensor.channel ? std::max(step, kLeastPrefetchBytes)
                                                                     : 0;
  };
  std::fill_n(spare, work.channels, 0.0F);

  StencilTiles tiles{};
  tiles.source_step = across.sources.step * from.column;
  tiles.target_step = across.targets.step * work.to.column;
  tiles.filter = work.filter;
  tiles.group_channels = layer.target_channels;
  tiles.channels = work.channels;
  tiles.source_prefetch_bytes = distance(work.prefetches_sources, from, tiles.source_step);
  tiles.target_prefetch_bytes = distance(work.prefetches_targets, work.to, tiles.target_step);
  tiles.prefetches_next = work.prefetches_targets && tiles.target_prefetch_bytes == 0;
  for (Index u = 0; u < down.tiles; ++u) {
    const bool whole = down.whole_from(u) > 0;
    for (Index v = 0; v < across.tiles; v += tiles.count) {
      tiles.count = whole ? std::max<Index>(across.whole_from(v), 1) : 1;
      point_at(from, down.sources, u, across.sources, v, spare, tiles.sources.data());
      point_at(work.to, down.targets, u, across.targets, v, spare + work.channels, tiles.targets.data());
      kernel(tiles);
    }
  }
}

}  // namespace retrograd::cpu::conv
