#include "cpu/conv/kernels/sheet.h"

#include "cpu/conv/lookahead.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/sheet.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/places-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::kSheetChannels;
using conv::Sheet;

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
  for (Index j = Begin; j < End; ++j) add_source(hn::Load(D(), row + j * kSheetChannels), j, weights, sums);
}

// Out of line, so that the compiler holds nothing else in the registers.
template <int Taps, int Pixels, class T>
HWY_NOINLINE void run_strip(const float* row, const float* filter, std::uintptr_t to, const Steps& steps) {
  constexpr int kHalf = Taps / 2;
  V sums[Pixels];
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) sums[p] = zero();
  for (Index a = steps.rows; a > 0; --a, row += steps.source_row, filter += Taps * kSheetChannels) {
    V weights[Taps];
    RETROGRAD_UNROLL
    for (Index b = 0; b < Taps; ++b) weights[b] = hn::Load(D(), filter + b * kSheetChannels);
    if (HWY_LIKELY(steps.left)) add_sources<0, kHalf>(row, weights, sums);
    add_sources<kHalf, kHalf + Pixels>(row, weights, sums);
    if (HWY_LIKELY(steps.right)) add_sources<kHalf + Pixels, Pixels + Taps - 1>(row, weights, sums);
  }
  if (HWY_LIKELY(steps.lanes >= kLanes)) return store_places<T>(sums, steps.pixels, to, steps.target);
  store_places<T>(sums, steps.pixels, to, steps.target, steps.lanes);
}

template <int Pixels>
HWY_INLINE void request_strip(const conv::Tensor& tensor, Index y, Index x) {
  if (!tensor) return;
  request_places<Pixels>(
      address(tensor.data) + static_cast<std::uintptr_t>(y * tensor.row + x * tensor.column),
      static_cast<std::uintptr_t>(tensor.column));
}

template <int Taps, int Pixels, class T>
void run_sheet(const Sheet& sheet) {
  Steps steps{};
  steps.source_row = sheet.row_step;
  steps.target = static_cast<std::uintptr_t>(sheet.targets.column);
  for (Index x = 0; x < sheet.columns; x += Pixels) {
    steps.pixels = sheet.columns - x;
    steps.left = x + Taps / 2 > sheet.source_columns.begin;
    steps.right = x + Taps / 2 + Pixels < sheet.source_columns.end;
    std::uintptr_t to = address(sheet.targets.at(0, 0, x, 0));
    for (Index y = 0; y < sheet.rows; ++y, to += static_cast<std::uintptr_t>(sheet.targets.row)) {
      const Index top = std::clamp(y, sheet.source_rows.begin, sheet.source_rows.end);
      steps.rows = std::min(y + sheet.row_taps, sheet.source_rows.end) - top;
      const float* const row =
          sheet.sources + (top - sheet.source_rows.begin) * sheet.row_step + x * kSheetChannels;
      const float* const filter = sheet.filter + (steps.rows > 0 ? top - y : 0) * Taps * kSheetChannels;
      request_strip<Pixels>(sheet.next_sources, y, x);
      RETROGRAD_UNROLL
      for (Index c = 0; c < kSheetChannels; c += kLanes) {
        if (c > 0 && c >= sheet.channels) break;
        if (c + kLanes == kSheetChannels) request_strip<Pixels>(sheet.next_targets, y, x);
        steps.lanes = sheet.channels - c;
        run_strip<Taps, Pixels, T>(row + c, filter + c, to + c * sizeof(T), steps);
      }
    }
  }
}

template <int Taps = conv::kLeastSheetTaps, int Pixels = conv::kLeastSheetPixels>
conv::SheetKernel find_kernel(Index taps, Index pixels, DType dtype) {
  if constexpr (Taps < conv::kMostSheetTaps && Pixels == conv::kLeastSheetPixels) {
    if (taps > Taps) return find_kernel<Taps + 2>(taps, pixels, dtype);
  }
  if constexpr (Pixels < conv::most_sheet_pixels(Taps)) {
    if (pixels > Pixels) return find_kernel<Taps, Pixels + 1>(taps, pixels, dtype);
  }
  if (dtype == DType::float32) return run_sheet<Taps, Pixels, float>;
  return dtype == DType::float16 ? run_sheet<Taps, Pixels, Float16> : run_sheet<Taps, Pixels, BFloat16>;
}

conv::SheetKernel sheet_for(Index taps, Index pixels, DType dtype) {
  return find_kernel(taps, pixels, dtype);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::SheetKernel conv::sheet_kernel(Isa isa, Index taps, Index pixels, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, sheet_for)(taps, pixels, dtype);
}

}  // namespace retrograd::cpu
#endif
