// A small depthwise or grouped filter over a fixed tile of targets, run along the channels. With so few
// products for each value, any test or address sum in that loop would cost more than they do. So every pixel
// comes by a pointer: one beyond the border points at zeros, or at a place that nobody reads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/index.h"
#include "cpu/isa.h"
#include "retrograd/view.h"

namespace retrograd::cpu::conv {

// Along an axis, target t of a tile meets its source s through this tap:
//
//   s - t * source_step            if target_step is 1
//   t + parity - (s - halo) * 2    if it is 2, as in the backward pass of a strided layer
struct Stencil {
  [[nodiscard]] constexpr int halo() const { return (taps - 1 - parity) / 2; }
  [[nodiscard]] constexpr int tap(int source, int target) const {
    const int i = target_step == 1 ? source - target * source_step : target + parity - (source - halo()) * 2;
    return i >= 0 && i < taps ? i : -1;
  }
  // How many sources some targets read, and how far the next as many move on.
  [[nodiscard]] constexpr int sources(int targets) const {
    return target_step == 1 ? (targets - 1) * source_step + taps : targets / 2 + (taps - 1) / 2;
  }
  [[nodiscard]] constexpr int advance(int targets) const { return targets * source_step / target_step; }

  // Only groups have enough arithmetic to gain from more sums than 16 registers hold.
  [[nodiscard]] constexpr bool serves(bool groups, Index registers) const {
    return (!groups || taps == 3) && (rows * columns <= 8 || (groups && registers == 32));
  }

  int taps;
  int source_step;
  int target_step;
  int rows;  // Of targets. The sums, a row of sources and a weight fit in the registers.
  int columns;
  int parity = 0;  // Of the padding that lets the first tile start on the first target.
};

// The first that serves a layer is taken. With a stride, a quarter of the sums take four products in a row,
// and a small tile waits for them.
inline constexpr std::array<Stencil, 9> kStencils{{{3, 1, 1, 2, 4},
                                                   {3, 1, 2, 4, 4},
                                                   {3, 1, 2, 4, 4, 1},
                                                   {3, 1, 2, 2, 4},
                                                   {3, 1, 2, 2, 4, 1},
                                                   {5, 1, 2, 2, 4},
                                                   {5, 1, 2, 2, 4, 1},
                                                   {3, 2, 1, 1, 4},
                                                   {5, 2, 1, 1, 3}}};

// `count` tiles side by side.
struct StencilTiles {
  static constexpr int kMostSources = 45;
  static constexpr int kMostTargets = 16;

  std::array<const std::byte*, kMostSources> sources;  // Float32, row after row.
  std::array<std::byte*, kMostTargets> targets;
  Index count;
  Index source_step;  // Bytes from one tile to the next.
  Index target_step;

  const float* filter;   // As [vector][source channel of the group][row][column][lane].
  Index group_channels;  // Its channels, on either side.
  Index channels;        // At least a vector. A last, partial vector overlaps the one before.
  // How many bytes ahead to prefetch memory, or 0. The pixels of a row must then be adjacent.
  Index source_prefetch_bytes;
  Index target_prefetch_bytes;
  // For groups whose pixels are not adjacent: whether to prefetch the next tile, pixel by pixel.
  bool prefetches_next;
};

using StencilKernel = void (*)(const StencilTiles& tiles);
// For kStencils[index], groups of `group_channels` channels and targets of `dtype`.
StencilKernel stencil_kernel(Isa isa, std::size_t index, Index group_channels, DType dtype);

}  // namespace retrograd::cpu::conv
