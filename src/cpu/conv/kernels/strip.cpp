// The lane-wise strip, for depthwise layers and narrow groups: a row of pixels by one vector of channels.
// Each source is loaded once per filter row and feeds all the sums that it reaches.
#include "cpu/conv/kernels/kernels.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/strip.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::Strip;

// With up to 7 filter vectors and a source, 7 sums fill 16 registers.
constexpr int kPixels = kRegisters == 32 ? 14 : 7;

using Turn = decltype(hn::IndicesFromVec(D(), hn::Zero(Words())));

template <int Taps, int Pixels, bool Turned>
HWY_INLINE void add_run(const float* source, Index offset, Index step, std::uint32_t present,
                        const float* filter, Turn turn, V (&sums)[Pixels]) {
  V weights[Taps];
  RETROGRAD_UNROLL
  for (Index t = 0; t < Taps; ++t) weights[t] = hn::Load(D(), filter + t * kLanes);
  RETROGRAD_UNROLL
  for (int j = 0; j < Pixels + Taps - 1; ++j) {
    if (HWY_LIKELY((present & (1U << j)) != 0)) {
      V value = load(source + offset);
      if constexpr (Turned) value = hn::TableLookupLanes(value, turn);
      RETROGRAD_UNROLL
      for (int t = Taps - 1; t >= 0; --t) {
        if (j - t >= 0 && j - t < Pixels) sums[j - t] = hn::MulAdd(value, weights[t], sums[j - t]);
      }
    }
    offset += step;
    // Without this the compiler keeps every multiple of the step, on the stack.
    asm("" : "+r"(offset));
  }
}

template <int Pixels, bool Turned, int Taps = 1>
HWY_INLINE void add_any_run(const float* source, Index offset, Index step, const conv::StripRun& run,
                            const float* filter, Turn turn, V (&sums)[Pixels]) {
  if constexpr (Taps < conv::kMostRunTaps) {
    if (run.taps != Taps)
      return add_any_run<Pixels, Turned, Taps + 1>(source, offset, step, run, filter, turn, sums);
  }
  add_run<Taps, Pixels, Turned>(source, offset, step, run.present, filter, turn, sums);
}

template <int Pixels, bool Turned>
HWY_NOINLINE void multiply_strip(const Strip& strip) {
  const float* filter = strip.filter;
  const Index step = strip.source_step;
  for (Index first = 0; first < strip.channels; first += kLanes, filter += strip.filter_step) {
    const Index c = std::min(first, strip.channels - kLanes);
    V sums[Pixels];
    RETROGRAD_UNROLL
    for (int p = 0; p < Pixels; ++p) sums[p] = zero();
    for (const conv::StripRow& row : strip.rows) {
      for (Index i = 0; i < strip.lookahead_steps; ++i) strip.lookahead->step();
      for (const conv::StripRun& run : strip.runs) {
        // In turn i, lane l takes lane l ^ i, which is in its own group.
        for (Index i = 0; i < (Turned ? strip.group : 1); ++i) {
          const auto lanes = hn::Xor(hn::Iota(Words(), 0), hn::Set(Words(), static_cast<std::uint32_t>(i)));
          add_any_run<Pixels, Turned>(strip.source, c + row.source + run.source, step, run,
                                      filter + row.filter + run.filter + i * strip.turn_step,
                                      hn::IndicesFromVec(D(), lanes), sums);
        }
      }
    }
    float* const to = strip.sums + c;
    const Index pixels = strip.pixels;
    const Index sum_step = strip.sum_step;
    RETROGRAD_UNROLL
    for (int p = 0; p < Pixels; ++p) {
      if (p < pixels) store(sums[p], to + p * sum_step);
    }
  }
}

void multiply(const Strip& strip) {
  if (strip.group > 1) return multiply_strip<kPixels, true>(strip);
  multiply_strip<kPixels, false>(strip);
}

conv::StripKernels strip_table() { return {kPixels, multiply}; }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::StripKernels conv::strip_kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, strip_table)(); }

}  // namespace retrograd::cpu
#endif
