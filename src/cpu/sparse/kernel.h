// The product of mostly zero pixels with a panel. One pixel at a time, all registers hold its sums, and each
// source value that is not zero adds its row of the panel to them.
#pragma once

#include <cstdint>
#include <span>

#include "core/index.h"
#include "cpu/isa.h"

namespace retrograd::cpu::sparse {

// Fewer sums would wait for each other. 12 vectors of 64 rows fill 24 KiB of a first-level cache of 32.
inline constexpr Index kLeastVectors = 6;
inline constexpr Index kMostVectors = 12;
// A word has a bit for each.
inline constexpr Index kChunkDepth = 64;

// Offsets, in floats.
struct Pixel {
  Index source;
  Index sums;
  Index target;
};

// A list of pixels is followed by this many readable ones, for the kernel to fetch ahead.
inline constexpr Index kPixelsAhead = 3;

struct Product {
  std::span<const Pixel> pixels;
  const float* source;
  Index depth;  // Whole vectors, up to kChunkDepth.
  const float* panel;
  Index vectors;
  float* sums;
  bool accumulate;
  // Meanwhile it fetches as much of the filter again from behind the panel, and the pixels of this, if any.
  const float* target;
};

using Multiply = void (*)(const Product& product);
Multiply multiply_kernel(Isa isa);

}  // namespace retrograd::cpu::sparse
