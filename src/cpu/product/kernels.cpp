#include "cpu/product/kernels.h"

#include <algorithm>

#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/product/kernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using product::Factor;

void multiply(Factor a, Factor b, Index pixels, Index channels, float* to, Index to_step) {
  for (Index x = 0; x < pixels; ++x) {
    const float* const left = a.data + x * a.step;
    const float* const right = b.data + x * b.step;
    float* const result = to + x * to_step;
    Index c = 0;
    for (; c + kLanes <= channels; c += kLanes) store(hn::Mul(load(left + c), load(right + c)), result + c);
    if (c < channels) store(hn::Mul(load(left + c, channels - c), load(right + c, channels - c)), result + c);
  }
}

void dot(Factor a, Factor b, Index pixels, Index channels, float* to) {
  // Summing by blocks bounds the rounding error, and walks through memory nearly in order.
  constexpr Index kBlock = 32;
  std::fill_n(to, round_up(channels, kLanes), 0.0F);
  for (Index first = 0; first < pixels; first += kBlock) {
    const auto add_block = [&](Index c, auto... lanes) HWY_ATTR {
      V sum = zero();
      for (Index x = first; x < std::min(first + kBlock, pixels); ++x) {
        sum =
            hn::MulAdd(load(a.data + x * a.step + c, lanes...), load(b.data + x * b.step + c, lanes...), sum);
      }
      store(hn::Add(load(to + c), sum), to + c);
    };
    Index c = 0;
    for (; c + kLanes <= channels; c += kLanes) add_block(c);
    if (c < channels) add_block(c, channels - c);
  }
}

product::Kernels product_table() { return {multiply, dot}; }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

product::Kernels product::kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, product_table)(); }

}  // namespace retrograd::cpu
#endif
