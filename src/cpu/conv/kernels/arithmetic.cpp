// Small loops over float32 scratch, for the work around a product.
#include "cpu/conv/kernels/kernels.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/arithmetic.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

void add_runs(const float* from, Index from_step, float* to, Index to_step, Index count, Index length) {
  // Runs are taken far enough apart that no load overlaps a store in flight.
  const Index apart = count > 1 ? ceil_div(round_up(length, kLanes), to_step) : 1;
  const Index whole = length / kLanes * kLanes;
  const auto rest = hn::FirstN(D(), static_cast<std::size_t>(length - whole));
  for (Index start = 0; start < std::min(apart, count); ++start) {
    for (Index i = start; i < count; i += apart) {
      const float* const run = from + i * from_step;
      float* const sum = to + i * to_step;
      for (Index j = 0; j < whole; j += kLanes) store(hn::Add(load(sum + j), load(run + j)), sum + j);
      if (whole < length)
        store(hn::Add(load(sum + whole), hn::IfThenElseZero(rest, load(run + whole))), sum + whole);
    }
  }
}

void scale_rows(float* data, Index rows, Index vectors, const float* factors) {
  for (Index row = 0; row < rows; ++row) {
    const V factor = broadcast(factors[row]);
    for (Index v = 0; v < vectors; ++v, data += kLanes) store(hn::Mul(load(data), factor), data);
  }
}

void scale_channels(const conv::Patch& from, const conv::Patch& to, Index pixels,
                    std::span<const float> factors) {
  const Index whole = std::ssize(factors) / kLanes * kLanes;
  for (Index x = 0; x < pixels; ++x) {
    const float* const source = from.at(0, x).data;
    float* const target = to.at(0, x).data;
    const auto step = [&](Index c, auto... count) HWY_ATTR {
      store(hn::MulAdd(load(source + c, count...), load(&factors[c], count...), zero()), target + c,
            count...);
    };
    for (Index c = 0; c < whole; c += kLanes) step(c);
    if (whole < std::ssize(factors)) step(whole, std::ssize(factors) - whole);
  }
}

conv::ArithmeticKernels arithmetic_table() {
  return {kLanes, kRegisters, add_runs, scale_rows, scale_channels};
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::ArithmeticKernels conv::arithmetic_kernels(Isa isa) {
  return RETROGRAD_FOR_ISA(isa, arithmetic_table)();
}

}  // namespace retrograd::cpu
#endif
