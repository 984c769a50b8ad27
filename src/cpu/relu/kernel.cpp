#include "cpu/relu/kernel.h"

#include <cstdint>
#include <limits>

#include "cpu/prefetch.h"
#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/relu/kernel.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

// As signed integers, floating-point values lie in this order:
//
//   -0, negative numbers, -infinity, NaN, 0, positive numbers, infinity, NaN
//
// So under either rule for NaN, the x that let dy through are one range, less 0.
template <class Bits>
void select(ElementwiseTile tile, Bits infinity, ReluNan nan) {
  using Limits = std::numeric_limits<Bits>;
  const hn::ScalableTag<Bits> d;
  constexpr Index kStep = hn::MaxLanes(d);
  const auto below = hn::Set(d, nan == ReluNan::pass ? static_cast<Bits>(Limits::min() | infinity) : Bits{0});
  const auto highest = hn::Set(d, nan == ReluNan::pass ? Limits::max() : infinity);
  const auto gated = [&](auto dy, auto x) HWY_ATTR {
    const auto in_range = hn::And(hn::Gt(x, below), hn::Le(x, highest));
    return hn::IfThenElseZero(hn::And(in_range, hn::Ne(x, hn::Zero(d))), dy);
  };
  const Index distance = prefetch_distance<Bits>(tile.extent.columns, tile.dx.stride);
  for (Index row = 0; row < tile.extent.rows; ++row) {
    const Bits* dy = tile.dy.row<Bits>(row);
    const Bits* x = tile.x.row<Bits>(row);
    Bits* dx = tile.dx.row<Bits>(row);
    Index i = 0;
    for (; i + kStep <= tile.extent.columns; i += kStep) {
      prefetch(dy + i, distance);
      prefetch(x + i, distance);
      prefetch(dx + i, distance);
      hn::StoreU(gated(hn::LoadU(d, dy + i), hn::LoadU(d, x + i)), d, dx + i);
    }
    if (const Index rest = tile.extent.columns - i; rest > 0) {
      hn::StoreN(gated(hn::LoadN(d, dy + i, rest), hn::LoadN(d, x + i, rest)), d, dx + i, rest);
    }
  }
}

}  // namespace

void relu_tile(const ElementwiseTile& tile, DType dtype, ReluNan nan) {
  if (dtype == DType::float32) return select<std::int32_t>(tile, 0x7F800000, nan);
  select<std::int16_t>(tile, dtype == DType::float16 ? 0x7C00 : 0x7F80, nan);
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

ReluKernel* relu_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, relu_tile); }

}  // namespace retrograd::cpu
#endif
