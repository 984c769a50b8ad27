// A register tile with vectors along the rows of an image, for layers whose channels would not fill one. Each
// tap is a constant offset into the sources, and its weights are broadcast.
#pragma once

#include <span>

#include "core/index.h"
#include "cpu/isa.h"

namespace retrograd::cpu::conv {

// For each vector v and channel c: sums[c * sum_step + sum_offsets[v] ...] = the sum over all taps j of
// source[source_offsets[v] + taps[j] ...] times filter[j * channels + c].
struct RowProduct {
  const float* source;
  const Index* source_offsets;
  float* sums;
  const Index* sum_offsets;
  Index vectors;
  std::span<const Index> taps;
  const float* filter;
  Index channels;
  Index sum_step;
  bool accumulate;
};

using RowKernel = void (*)(const RowProduct& product);
RowKernel row_kernel(Isa isa);

}  // namespace retrograd::cpu::conv
