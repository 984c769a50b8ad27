#include "cpu/conv/kernels/wide_depthwise.h"

#include "cpu/prefetcher.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/wide_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/places-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::kBlockChannels;
using conv::PaddedBlock;

// All that a strip needs besides its own place.
struct Steps {
  Index source_row;
  Index rows;  // Of the filter.
  std::uintptr_t target;
  Index pixels;
  Index lanes;  // That are stored.
  // Whether that half of the filter reaches beyond the strip into anything but zeros.
  bool left;
  bool right;
};

template <int Begin, int End, int Taps, int Pixels>
HWY_INLINE void add_sources(const float* row, const V (&weights)[Taps], V (&sums)[Pixels]) {
  RETROGRAD_UNROLL
  for (Index j = Begin; j < End; ++j) add_source(hn::Load(D(), row + j * kBlockChannels), j, weights, sums);
}

// Out of line, so that the compiler holds nothing else in the registers.
template <int Taps, int Pixels, class T>
HWY_NOINLINE void run_strip(const float* row, const float* filter, std::uintptr_t to, const Steps& steps) {
  constexpr int kHalf = Taps / 2;
  V sums[Pixels];
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) sums[p] = zero();
  for (Index a = steps.rows; a > 0; --a, row += steps.source_row, filter += Taps * kBlockChannels) {
    V weights[Taps];
    RETROGRAD_UNROLL
    for (Index b = 0; b < Taps; ++b) weights[b] = hn::Load(D(), filter + b * kBlockChannels);
    if (HWY_LIKELY(steps.left)) add_sources<0, kHalf>(row, weights, sums);
    add_sources<kHalf, kHalf + Pixels>(row, weights, sums);
    if (HWY_LIKELY(steps.right)) add_sources<kHalf + Pixels, Pixels + Taps - 1>(row, weights, sums);
  }
  if (HWY_LIKELY(steps.lanes >= kLanes)) return store_places<T>(sums, steps.pixels, to, steps.target);
  store_places<T>(sums, steps.pixels, to, steps.target, steps.lanes);
}

template <int Pixels>
HWY_INLINE void prefetch_strip(const conv::Tensor& tensor, Index y, Index x) {
  if (!tensor) return;
  prefetch_places<Pixels>(
      address(tensor.data) + static_cast<std::uintptr_t>(y * tensor.row + x * tensor.column),
      static_cast<std::uintptr_t>(tensor.column));
}

template <int Taps, int Pixels, class T>
void run_block(const PaddedBlock& padded) {
  Steps steps{};
  steps.source_row = padded.row_step;
  steps.target = static_cast<std::uintptr_t>(padded.targets.column);
  for (Index x = 0; x < padded.columns; x += Pixels) {
    steps.pixels = padded.columns - x;
    steps.left = x + Taps / 2 > padded.source_columns.begin;
    steps.right = x + Taps / 2 + Pixels < padded.source_columns.end;
    std::uintptr_t to = address(padded.targets.at(0, 0, x, 0));
    for (Index y = 0; y < padded.rows; ++y, to += static_cast<std::uintptr_t>(padded.targets.row)) {
      const Index top = std::clamp(y, padded.source_rows.begin, padded.source_rows.end);
      steps.rows = std::min(y + padded.row_taps, padded.source_rows.end) - top;
      const float* const row =
          padded.sources + (top - padded.source_rows.begin) * padded.row_step + x * kBlockChannels;
      const float* const filter = padded.filter + (steps.rows > 0 ? top - y : 0) * Taps * kBlockChannels;
      prefetch_strip<Pixels>(padded.next_sources, y, x);
      RETROGRAD_UNROLL
      for (Index c = 0; c < kBlockChannels; c += kLanes) {
        if (c > 0 && c >= padded.channels) break;
        if (c + kLanes == kBlockChannels) prefetch_strip<Pixels>(padded.next_targets, y, x);
        steps.lanes = padded.channels - c;
        run_strip<Taps, Pixels, T>(row + c, filter + c, to + c * sizeof(T), steps);
      }
    }
  }
}

template <int Taps = conv::kLeastWideTaps, int Pixels = conv::kLeastStripPixels>
conv::WideDepthwiseKernel find_kernel(Index taps, Index pixels, DType dtype) {
  if constexpr (Taps < conv::kMostWideTaps && Pixels == conv::kLeastStripPixels) {
    if (taps > Taps) return find_kernel<Taps + 2>(taps, pixels, dtype);
  }
  if constexpr (Pixels < conv::most_strip_pixels(Taps)) {
    if (pixels > Pixels) return find_kernel<Taps, Pixels + 1>(taps, pixels, dtype);
  }
  if (dtype == DType::float32) return run_block<Taps, Pixels, float>;
  return dtype == DType::float16 ? run_block<Taps, Pixels, Float16> : run_block<Taps, Pixels, BFloat16>;
}

conv::WideDepthwiseKernel wide_depthwise_for(Index taps, Index pixels, DType dtype) {
  return find_kernel(taps, pixels, dtype);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::WideDepthwiseKernel conv::wide_depthwise_kernel(Isa isa, Index taps, Index pixels, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, wide_depthwise_for)(taps, pixels, dtype);
}

}  // namespace retrograd::cpu
#endif
