// The register tile with its roles exchanged, for pointwise layers whose channels come first: vectors run
// along the pixels, and the weights are broadcast. Each sum has the same terms in the same order.
#pragma once

#include "cpu/conv/lookahead.h"
#include "cpu/isa.h"

namespace retrograd::cpu::conv {

// A band is this many vectors of neighbouring pixels.
inline constexpr Index kBandVectors = 3;

// For each channel c and pixel p: sums[c * sum_step + p] = the sum over k of filter[k * filter_step + c]
// times source k of that pixel.
struct PlanarProduct {
  const float* bands;  // Each as [k][pixel], and padded.
  Index band_step;
  Index pixels;
  const float* filter;
  Index filter_step;
  Index depth;
  float* sums;
  Index sum_step;
  Index channels;
  bool accumulate;
  bool fetches_sums;  // Whether to request those of the next channels meanwhile.
  Lookahead* lookahead;
};

using PlanarKernel = void (*)(const PlanarProduct& product);
PlanarKernel planar_kernel(Isa isa);

}  // namespace retrograd::cpu::conv
