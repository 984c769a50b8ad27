// Products of float32 pixels, with vectors along the channels. Results have room for whole vectors.
#pragma once

#include "core/index.h"
#include "cpu/isa.h"

namespace retrograd::cpu::product {

// Pixels that lie `step` floats apart. With 0, one pixel serves for all.
struct Factor {
  const float* data;
  Index step;
};

struct Kernels {
  // `to` may be a's data.
  void (*multiply)(Factor a, Factor b, Index pixels, Index channels, float* to, Index to_step);
  // Sums the products over the pixels.
  void (*dot)(Factor a, Factor b, Index pixels, Index channels, float* to);
};

Kernels kernels(Isa isa);

}  // namespace retrograd::cpu::product
