#include "cpu/conv/kernels/planar.h"

#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/planar.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::PlanarProduct;

constexpr int kVectors = conv::kBandVectors;
constexpr Index kBand = Index{kVectors} * kLanes;

template <int Channels, int Vectors>
HWY_INLINE void multiply_add(const float* band, const float* filter, V (&sums)[Channels][Vectors]) {
  V values[Vectors];
  RETROGRAD_UNROLL
  for (Index v = 0; v < Vectors; ++v) values[v] = hn::Load(D(), band + v * kLanes);
  RETROGRAD_UNROLL
  for (int c = 0; c < Channels; ++c) {
    const V weight = broadcast(filter[c]);
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) add_product(values[v], weight, sums[c][v]);
  }
}

// Out of line, so that the compiler holds nothing else in the registers.
template <int Channels, int Vectors, bool Accumulate>
HWY_NOINLINE void tile(const float* band, const float* filter, Index filter_step, Index depth, float* to,
                       Index to_step) {
  V sums[Channels][Vectors];
  RETROGRAD_UNROLL
  for (int i = 0; i < Channels * Vectors; ++i) sums[i / Vectors][i % Vectors] = zero();
  for (Index k = 0; k < depth; ++k, band += kBand, filter += filter_step) multiply_add(band, filter, sums);
  RETROGRAD_UNROLL
  for (int c = 0; c < Channels; ++c, to += to_step) {
    RETROGRAD_UNROLL
    for (Index v = 0; v < Vectors; ++v) {
      float* const sum = to + v * kLanes;
      store(Accumulate ? hn::Add(sums[c][v], load(sum)) : sums[c][v], sum);
    }
  }
}

// For less than a band.
template <int Channels, int Vectors = kVectors>
void last_tile(const PlanarProduct& product, const float* band, const float* filter, float* to,
               Index pixels) {
  if constexpr (Vectors > 1) {
    if (pixels <= Index{Vectors - 1} * kLanes)
      return last_tile<Channels, Vectors - 1>(product, band, filter, to, pixels);
  }
  float sums[Channels][kBand];
  tile<Channels, Vectors, false>(band, filter, product.filter_step, product.depth, sums[0], kBand);
  for (int c = 0; c < Channels; ++c, to += product.sum_step) {
    for (Index p = 0; p < pixels; p += kLanes) {
      const Index count = std::min<Index>(pixels - p, kLanes);
      const V sum = load(sums[c] + p);
      store_lanes<float, true>(product.accumulate ? hn::Add(sum, load(to + p, count)) : sum,
                               reinterpret_cast<std::byte*>(to + p), 0, count);
    }
  }
}

template <int Channels>
HWY_INLINE void request_tile(const float* corner, Index step) {
  RETROGRAD_UNROLL
  for (Index c = Channels; c < 2 * Channels; ++c) {
    const auto row =
        reinterpret_cast<std::uintptr_t>(corner) + static_cast<std::uintptr_t>(c * step) * sizeof(float);
    RETROGRAD_UNROLL
    for (std::size_t i = 0; i < kBand * sizeof(float); i += kCacheLine) conv::request_line(row + i);
  }
}

template <int Channels = kRegisters / 4>
void channels_from(Index first, const PlanarProduct& product) {
  const auto whole_tile =
      product.accumulate ? tile<Channels, kVectors, true> : tile<Channels, kVectors, false>;
  for (; product.channels - first >= Channels; first += Channels) {
    const float* const filter = product.filter + first;
    const float* band = product.bands;
    float* to = product.sums + first * product.sum_step;
    Index pixels = product.pixels;
    for (; pixels >= kBand; pixels -= kBand, band += product.band_step, to += kBand) {
      product.lookahead->keep_pace(product.depth);
      if (product.fetches_sums) request_tile<Channels>(to, product.sum_step);
      whole_tile(band, filter, product.filter_step, product.depth, to, product.sum_step);
    }
    if (pixels > 0) last_tile<Channels>(product, band, filter, to, pixels);
  }
  if constexpr (Channels > 1) {
    if (first < product.channels) channels_from<Channels / 2>(first, product);
  }
}

void multiply_planes(const PlanarProduct& product) { channels_from(0, product); }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::PlanarKernel conv::planar_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, multiply_planes); }

}  // namespace retrograd::cpu
#endif
