// A wide depthwise filter over a padded block: a copy of some sources that holds one cache line of channels
// for each pixel. Every source then lies at a constant distance from one pointer, and none evicts its
// neighbours.
#pragma once

#include <algorithm>

#include "cpu/conv/geometry.h"
#include "cpu/conv/tensor.h"
#include "cpu/isa.h"

namespace retrograd::cpu::conv {

inline constexpr Index kBlockChannels = 16;
// The filter's width is odd.
inline constexpr int kLeastWideTaps = 5;
inline constexpr int kMostWideTaps = 9;

// A strip is some neighbouring targets. Their sums, a row of the filter and a source fit in 16 registers.
inline constexpr int kLeastStripPixels = 4;
constexpr int most_strip_pixels(int taps) { return std::min(15 - taps, 8); }

// Target (y, x) is the sum of source (y + a, x + b) times tap (a, b).
struct PaddedBlock {
  const float* sources;  // At the first of `source_rows`, and column 0.
  Index row_step;
  Range source_rows;     // The others count as zeros.
  Range source_columns;  // The others hold zeros, as far as the last strip reads.

  const float* filter;  // As [a][b][channel].
  Index row_taps;
  Index channels;

  Tensor targets;  // Channels last.
  Index rows;
  Index columns;
  // What to prefetch meanwhile, a line for each target. Either may be absent.
  Tensor next_sources;
  Tensor next_targets;
};

using WideDepthwiseKernel = void (*)(const PaddedBlock& padded);
// For a filter `taps` wide, in strips of `pixels`, and targets of `dtype`.
WideDepthwiseKernel wide_depthwise_kernel(Isa isa, Index taps, Index pixels, DType dtype);

}  // namespace retrograd::cpu::conv
