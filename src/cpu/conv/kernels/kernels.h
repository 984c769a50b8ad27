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

  // More than one, of one width and side by side, need a single shallow segment, and no `accumulate`. Each
  // tile then takes them all in turn, so it is set up once and its pixels reach memory whole.
  Index panels = 1;
  Index unused_lanes = 0;  // At the end of the last panel. Their places in `sums` are not touched.
  Index lead = 0;          // With several panels: how many floats ahead to request sums that have no gaps.
  Index source_lead = 0;   // With one vector: likewise for the sources.
};

// 6 pixels x 4 vectors: 24 sums, 4 filter vectors and a broadcast, in 32 registers; 6 x 2 or 4 x 3 in 16.
// Narrower tiles stop at 8 pixels, whose pointers fill the integer registers.
constexpr Index pixels_in_tile(Index vectors, Index registers) {
  return std::min<Index>(registers * 3 / 4 / vectors, 8);
}

struct TileKernels {
  [[nodiscard]] Index tile_pixels(Index vectors) const { return pixels_in_tile(vectors, registers); }
  // How many panels `vectors` make. With 16 registers, threes need the fewest loads, or else an odd one out
  // joins a pair.
  [[nodiscard]] Index panels_for(Index vectors) const {
    if (registers == 32 || vectors == 1) return ceil_div(vectors, registers / 8);
    return vectors / (vectors % 3 == 0 ? 3 : 2);
  }
  // Long sums are cut into chunks that each start from zero: that bounds the rounding error, and keeps the
  // chunk's part of a panel in the first-level cache.
  [[nodiscard]] Index deepest_chunk() const { return registers == 32 ? 128 : 256; }
  [[nodiscard]] Index chunk_depth(Index depth) const { return even_piece(depth, deepest_chunk(), 4); }
  // Whether a sum is too short to pay for setting up its tile, unless that serves several panels.
  [[nodiscard]] bool is_shallow(Index depth) const { return depth <= deepest_chunk() / 2 && depth % 4 == 0; }

  Index lanes;
  Index registers;
  void (*multiply)(const Product& product);
  // to[i * to_step + j] += from[i * from_step + j], for i < count and j < length. The runs may overlap in
  // `to`, which needs kSlack.
  void (*add_runs)(const float* from, Index from_step, float* to, Index to_step, Index count, Index length);
  // Multiplies row i of `rows` packed rows of `vectors` by factors[i].
  void (*scale_rows)(float* data, Index rows, Index vectors, const float* factors);
  // For a row of `pixels`: to = from * factors + 0, with a factor for each channel.
  void (*scale_channels)(const Patch& from, const Patch& to, Index pixels, std::span<const float> factors);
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

// A run of taps in a row of the filter. Strip u reads source row u * Strips::row_step + `row`, if that is in
// [0, rows).
struct StripRow {
  Index row;
  Index source;  // An offset from the start of that source row, where there may be no memory.
  Index filter;
  std::uint32_t present;  // Bit j says whether source j exists.
};

// `count` strips, one below the other. Sum i of a strip takes sources i to i + taps - 1 of each of its rows.
// Where `group` is above 1, that is done in as many turns, and between them the sums move on to the next lane
// of their group.
struct Strips {
  Patch source;
  Index rows;
  Index row_step;
  std::span<const StripRow> filter_rows;
  Index taps;

  const float* filter;
  Index filter_step;  // From one vector of channels to the next.
  Index group;
  Index turn_step;  // From one turn's filter to the next.
  Index channels;   // At least a vector. A last, partial vector overlaps the one before.

  Tensor sums;  // Channels last. To accumulate, float32.
  Index count;
  Index pixels;
  bool accumulate;
  // Whether to fetch the next strip's memory meanwhile.
  bool fetches_sources;
  bool fetches_sums;
};

struct StripKernels {
  Index most_pixels;
  void (*multiply)(const Strips& strips);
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
