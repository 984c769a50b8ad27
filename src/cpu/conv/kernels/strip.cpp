// The lane-wise strip, for depthwise layers and narrow groups: a row of pixels by one vector of channels.
// Each source is loaded once per filter row and feeds all the sums that it reaches.
#include "cpu/conv/kernels/kernels.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/strip.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/places-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::Strips;

// With up to 7 filter vectors and a source, 7 sums fill 16 registers.
constexpr int kPixels = kRegisters == 32 ? 14 : 7;

HWY_INLINE std::uintptr_t bytes(Index floats) { return static_cast<std::uintptr_t>(floats) * sizeof(float); }

HWY_INLINE std::uintptr_t source_at(const Strips& strips, Index y, Index c) {
  return address(strips.source.data) + bytes(y * strips.source.row + c);
}

template <int Taps, int Pixels>
HWY_INLINE void add_row(std::uintptr_t source, std::uintptr_t step, std::uint32_t present,
                        const float* filter, V (&sums)[Pixels]) {
  V weights[Taps];
  RETROGRAD_UNROLL
  for (Index t = 0; t < Taps; ++t) weights[t] = hn::Load(D(), filter + t * kLanes);
  // Or the compiler would keep each bit of `present` on the stack.
  asm volatile("" : "+r"(present));
  for_each_place<Pixels + Taps - 1>(source, step, [&](int j, const float* from) HWY_ATTR {
    if (HWY_LIKELY((present & (1U << j)) != 0)) add_source(load(from), j, weights, sums);
    return true;
  });
}

template <int Taps, int Pixels>
HWY_INLINE void sum_strip(const Strips& strips, Index u, Index c, const float* filter, V (&sums)[Pixels]) {
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) sums[p] = zero();
  for (Index i = 0;; filter += strips.turn_step) {
    for (const conv::StripRow& row : strips.filter_rows) {
      const Index y = u * strips.row_step + row.row;
      if (y < 0 || y >= strips.rows) continue;
      add_row<Taps>(source_at(strips, y, row.source + c), bytes(strips.source.column), row.present,
                    filter + row.filter, sums);
    }
    if (++i == strips.group_channels) return;
    turn(strips.group_channels, sums);
  }
}

template <int Taps, int Pixels>
HWY_NOINLINE void multiply_strips(const Strips& strips) {
  for (Index u = 0; u < strips.count; ++u) {
    const float* filter = strips.filter;
    for (Index first = 0; first < strips.channels; first += kLanes, filter += strips.filter_step) {
      const Index c = std::min(first, strips.channels - kLanes);
      const std::uintptr_t to = address(strips.sums.at(0, u, 0, c));
      const auto step = static_cast<std::uintptr_t>(strips.sums.column);
      // The row that the next strip will be the first to read.
      if (strips.prefetches_sources) {
        const conv::StripRow& last = strips.filter_rows.back();
        prefetch_places<Pixels>(source_at(strips, (u + 1) * strips.row_step + last.row, last.source + c),
                                bytes(strips.source.column));
      }
      if (strips.prefetches_sums)
        prefetch_places<Pixels>(to + static_cast<std::uintptr_t>(strips.sums.row), step);
      V sums[Pixels];
      sum_strip<Taps>(strips, u, c, filter, sums);
      Index pixels = strips.pixels;
      if (strips.accumulate) {
        // The lanes that the vector before has already added to stay as they are.
        const auto stale = hn::FirstN(D(), static_cast<std::size_t>(first - c));
        for_each_place<Pixels>(to, step, [&](int p, const float* sum) HWY_ATTR {
          if (p < pixels) sums[p] = hn::IfThenElse(stale, load(sum), hn::Add(sums[p], load(sum)));
          return p < pixels;
        });
      }
      if (strips.sums.dtype == DType::float32) {
        store_places<float>(sums, pixels, to, step);
      } else if (strips.sums.dtype == DType::float16) {
        store_places<Float16>(sums, pixels, to, step);
      } else {
        store_places<BFloat16>(sums, pixels, to, step);
      }
    }
  }
}

template <int Taps = 1>
void multiply(const Strips& strips) {
  if constexpr (Taps < conv::kMostRunTaps) {
    if (strips.taps != Taps) return multiply<Taps + 1>(strips);
  }
  if constexpr (Taps == 1) {
    // Under a filter that covers its input, each pixel is a phase.
    if (strips.pixels == 1) return multiply_strips<1, 1>(strips);
  }
  if (strips.pixels <= kPixels / 2) return multiply_strips<Taps, kPixels / 2>(strips);
  multiply_strips<Taps, kPixels>(strips);
}

conv::StripKernels strip_table() { return {kPixels, multiply<>}; }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::StripKernels conv::strip_kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, strip_table)(); }

}  // namespace retrograd::cpu
#endif
