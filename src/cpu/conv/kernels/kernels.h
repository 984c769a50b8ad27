// The vector code of the convolution engine, as tables of functions for one instruction set. Apart from the
// loader and the epilogue, all of it works on float32 with vectors along the channels.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "cpu/conv/epilogue.h"
#include "cpu/conv/geometry.h"
#include "cpu/conv/lookahead.h"
#include "cpu/conv/tensor.h"
#include "cpu/isa.h"

namespace retrograd::cpu::conv {

// Patches that the epilogue reads must be followed by this many readable floats.
inline constexpr Index kSlack = 16;

// ---- The tile

// `depth` neighbouring source values, and the next as many rows of a panel.
struct Segment {
  Index source;
  Index depth;
};

// For each pixel p: sums[sum_offsets[p] ...] = the sum over all segments of source[source_offsets[p] ...]
// times the panel.
struct Product {
  const float* source;
  const Index* source_offsets;
  float* sums;
  const Index* sum_offsets;
  Index pixels;
  const float* panel;
  Index vectors;  // The panel's width.
  std::span<const Segment> segments;
  bool accumulate;
  bool streams;  // Whether to fetch, meanwhile, as much of the filter again from behind the panel.
  Lookahead* lookahead;
};

struct TileKernels {
  Index lanes;
  Index most_vectors;
  void (*multiply)(const Product& product);
  // to[i * to_step + j] += from[i * from_step + j], for i < count and j < length. The runs may overlap in
  // `to`, which needs kSlack.
  void (*add_runs)(const float* from, Index from_step, float* to, Index to_step, Index count, Index length);
  // Multiplies row i of `rows` packed rows of `vectors` by factors[i].
  void (*scale_rows)(float* data, Index rows, Index vectors, const float* factors);
};

// ---- The loader and the epilogue

using Load = void (*)(const Tensor& from, const Box& box, const Patch& to);
// With bits, the box's first channel must be a multiple of the lane count.
using Finish = void (*)(const Epilogue& epilogue, const Box& box, const Patch& sums);

// ---- Winograd's transforms

// A row of neighbouring tiles. Only `rows` x `columns`, counted from the first tile's corner, exist, and
// `pixels` starts at the first of those. Point i of tile t is at points + i * point_step + t * tile_step.
struct TileRow {
  Patch pixels;
  Range rows;
  Range columns;
  Index tiles;
  Index vectors;
  float* points;
  Index point_step;
  Index tile_step;
};

struct WinogradKernels {
  void (*to_points)(const TileRow& row);
  void (*from_points)(const TileRow& row);
  // Transforms `vectors` vectors. Tap i starts at taps + i * tap_step, and point i likewise.
  void (*filter_to_points)(const float* taps, Index tap_step, float* points, Index point_step, Index vectors);
};

// ---- The lane-wise strip

inline constexpr Index kMostRunTaps = 7;

struct StripRow {
  Index source;
  Index filter;
};

// Taps on neighbouring sources. Bit j of `present` says whether source j of the strip exists.
struct StripRun {
  Index source;
  Index filter;
  Index taps;
  std::uint32_t present;
};

// For each of `pixels` sums i and each channel: the sum over rows, runs and their taps t of source i + t
// times the filter. Where `group` is above 1, each lane also takes the other lanes of its group.
struct Strip {
  const float* source;
  Index source_step;
  std::span<const StripRow> rows;
  std::span<const StripRun> runs;
  const float* filter;
  Index filter_step;  // From one vector of channels to the next.
  Index group;
  Index turn_step;  // From the filter for one lane of the group to the next.
  Index channels;   // At least a vector. A last, partial vector overlaps the one before.
  float* sums;
  Index sum_step;
  Index pixels;
  Lookahead* lookahead;
  Index lookahead_steps;  // Per vector of channels.
};

struct StripKernels {
  Index most_pixels;
  void (*multiply)(const Strip& strip);
};

TileKernels tile_kernels(Isa isa);
Load load_kernel(Isa isa);
Finish finish_kernel(Isa isa);
WinogradKernels winograd_kernels(Isa isa, Index tile_size);
StripKernels strip_kernels(Isa isa);

struct Kernels : TileKernels {
  explicit Kernels(Isa set)
      : TileKernels(tile_kernels(set)), isa(set), load(load_kernel(set)), finish(finish_kernel(set)) {}

  Isa isa;
  Load load;
  Finish finish;
};

}  // namespace retrograd::cpu::conv
