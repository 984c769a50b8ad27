// Pooling and resampling on float32 with vectors along the channels. Both directions gather, so each sum has
// one writer. The convolution engine's loader and epilogue bring other types and layouts here and back.
#pragma once

#include <cstdint>

#include "cpu/conv/geometry.h"
#include "cpu/isa.h"
#include "cpu/pool/reads.h"

namespace retrograd::cpu::pool {

// A byte tells which tap of a window won.
inline constexpr Index kMostTaps = 256;

// Rows of an image, from `first_row` on. Strides count elements.
template <class T>
struct Band {
  [[nodiscard]] T* at(Index y, Index x) const { return data + (y - first_row) * row + x * column; }

  T* data;
  Index row;
  Index column;
  Index first_row = 0;
};

// Some targets in one row. Their sums lie `sum_step` apart, which leaves room for whole vectors.
struct Gathering {
  Band<const float> source;
  const ImageReads& reads;
  Index row;
  Range columns;
  Index channels;
  float* sums;
  Index sum_step;
};

// The winners belong to the pooled image, and have room for whole vectors too.
struct Kernels {
  void (*weighted_sum)(const Gathering& gathering);
  void (*maximum)(const Gathering& gathering, const Band<std::uint8_t>& winners);
  void (*sum_winners)(const Gathering& gathering, const Band<std::uint8_t>& winners);
};

Kernels kernels(Isa isa);

}  // namespace retrograd::cpu::pool
