// The lane-wise algorithm's way with the commonest depthwise layers: it covers a block with a stencil's
// tiles. A strip would spend most of its time between products, and with a stride would take four passes.
#pragma once

#include <cstddef>
#include <optional>

#include "cpu/conv/algorithms/tasks.h"

namespace retrograd::cpu::conv {

// One image of a block, and a slab of its channels.
struct LaneWork {
  Block block;
  Block sources;
  Index channels;  // At least a vector.
  Patch from;      // At the first of `sources`.
  Tensor to;
  const float* filter;
  // Whether to prefetch that side's memory ahead of its use.
  bool prefetches_sources;
  bool prefetches_targets;
};

// An index into kStencils, if one fits.
std::optional<std::size_t> find_stencil(const Layer& layer);
// Whether the filter must be packed from its last tap to its first.
bool stencil_is_flipped(const Layer& layer);
// `spare` has room for two pixels.
void run_stencil(const Layer& layer, std::size_t index, const LaneWork& work, float* spare);

}  // namespace retrograd::cpu::conv
