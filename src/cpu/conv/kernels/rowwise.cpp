#include "cpu/conv/kernels/rowwise.h"

#include <algorithm>

#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/rowwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::RowProduct;

constexpr int kMostChannels = kRegisters == 32 ? 4 : 3;
// The sums, a weight for each channel and a source fill the registers, and 8 pointers the integer ones.
constexpr int most_vectors(int channels) { return std::min((kRegisters - channels - 1) / channels, 8); }

template <int Channels, int Vectors>
HWY_INLINE void tile(const RowProduct& product, Index channel, Index first) {
  const float* sources[Vectors];
  V sums[Vectors][Channels];
  RETROGRAD_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    sources[v] = product.source + product.source_offsets[first + v];
    RETROGRAD_UNROLL
    for (int c = 0; c < Channels; ++c) sums[v][c] = zero();
  }
  const float* filter = product.filter + channel;
  for (const Index tap : product.taps) {
    V weights[Channels];
    RETROGRAD_UNROLL
    for (int c = 0; c < Channels; ++c) weights[c] = broadcast(filter[c]);
    filter += product.channels;
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      V value = load(sources[v] + tap);
      // Most loads straddle two cache lines, so none is to be repeated for each channel.
      if constexpr (Channels > 1) pin(value);
      RETROGRAD_UNROLL
      for (int c = 0; c < Channels; ++c) add_product(value, weights[c], sums[v][c]);
    }
  }
  RETROGRAD_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    float* to = product.sums + channel * product.sum_step + product.sum_offsets[first + v];
    RETROGRAD_UNROLL
    for (int c = 0; c < Channels; ++c, to += product.sum_step)
      store(product.accumulate ? hn::Add(sums[v][c], load(to)) : sums[v][c], to);
  }
}

template <int Channels, int Vectors = most_vectors(Channels)>
HWY_NOINLINE void tiles_from(Index first, Index channel, const RowProduct& shared) {
  const RowProduct product = shared;  // Which no store can now change.
  for (; product.vectors - first >= Vectors; first += Vectors)
    tile<Channels, Vectors>(product, channel, first);
  if constexpr (Vectors > 1) {
    if (first < product.vectors) tiles_from<Channels, Vectors / 2>(first, channel, shared);
  }
}

template <int Channels = kMostChannels>
void multiply_channels(Index channel, Index count, const RowProduct& product) {
  if constexpr (Channels > 1) {
    if (count < Channels) return multiply_channels<Channels - 1>(channel, count, product);
  }
  tiles_from<Channels>(0, channel, product);
}

void multiply_rows(const RowProduct& product) {
  const Index most = even_piece(product.channels, kMostChannels);
  for (Index c = 0; c < product.channels; c += most)
    multiply_channels(c, std::min(most, product.channels - c), product);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::RowKernel conv::row_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, multiply_rows); }

}  // namespace retrograd::cpu
#endif
