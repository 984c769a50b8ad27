#include "cpu/resample/kernels.h"

#include <algorithm>

#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/resample/kernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

// Four independent sums cover the latency of a multiply-add.
constexpr int kChains = 4;
constexpr Index kRun = Index{kChains} * kLanes;

// `Vectors` vectors of one row, of which the last has only `count` lanes if that is given.
template <int Vectors, class In, class Out, class... Count>
HWY_INLINE void sum_run(const RowSum& sum, const TapRun& taps, Index column, Out* to, Count... count) {
  V sums[Vectors];
  RETROGRAD_UNROLL
  for (V& each : sums) each = zero();
  for (Index tap = 0; tap < taps.count; ++tap) {
    const In* from = sum.from.row<In>(taps.first - sum.first_output + tap) + column;
    const V weight = broadcast(taps.weights[tap]);
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(
          weight, v + 1 < Vectors ? load(from + v * kLanes) : load(from + v * kLanes, count...), sums[v]);
    }
  }
  to += column;
  if (std::is_same_v<Out, float> && (sum.accumulate || sum.scale != 1)) {
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(broadcast(sum.scale), sums[v], sum.accumulate ? load(to + v * kLanes) : zero());
    }
  }
  RETROGRAD_UNROLL
  for (int v = 0; v + 1 < Vectors; ++v) store(sums[v], to + v * kLanes);
  store(sums[Vectors - 1], to + (Vectors - 1) * kLanes, count...);
}

template <class In, class Out>
void sum_rows(const RowSum& shared) {
  // A copy, which the stores cannot alias.
  const RowSum sum = shared;
  const Index whole = sum.columns / kRun * kRun;
  const Index vectors = ceil_div(sum.columns - whole, kLanes);
  const Index last = sum.columns - whole - (vectors - 1) * kLanes;
  for (Index input = sum.inputs.begin; input < sum.inputs.end; ++input) {
    const TapRun taps = sum.taps.of(input);
    Out* to = sum.to.row<Out>(input - sum.inputs.begin);
    for (Index column = 0; column < whole; column += kRun) sum_run<kChains, In>(sum, taps, column, to);
    if (vectors == 1) sum_run<1, In>(sum, taps, whole, to, last);
    if (vectors == 2) sum_run<2, In>(sum, taps, whole, to, last);
    if (vectors == 3) sum_run<3, In>(sum, taps, whole, to, last);
    if (vectors == 4) sum_run<4, In>(sum, taps, whole, to, last);
  }
}

// Four rows share each step's permutation and weights. Past the last row, they repeat it.
template <class T>
HWY_INLINE void sum_windows_of(const float* const (&from)[kChains], const Windows& table,
                               T* const (&to)[kChains], Index columns) {
  const std::int32_t* count = table.counts.data();
  const Window* window = table.windows.data();
  const std::int32_t* lanes = table.lanes.data();
  const float* weights = table.weights.data();
  for (Index column = 0; column < columns; column += kLanes) {
    V sums[kChains] = {zero(), zero(), zero(), zero()};
    for (const Window* end = window + *count++; window != end; ++window) {
      V low[kChains];
      V high[kChains];
      RETROGRAD_UNROLL
      for (int r = 0; r < kChains; ++r) {
        low[r] = load(from[r] + window->offset);
        high[r] = load(from[r] + window->offset + kLanes);
      }
      for (int step = 0; step < window->steps; ++step, lanes += kLanes, weights += kLanes) {
        const auto order = hn::SetTableIndices(D(), lanes);
        const V weight = load(weights);
        // A weight of 0 would still let a neighbour's NaN in.
        const auto takes_part = hn::Ne(weight, zero());
        RETROGRAD_UNROLL
        for (int r = 0; r < kChains; ++r) {
          const V taps =
              hn::IfThenElseZero(takes_part, hn::TwoTablesLookupLanes(D(), low[r], high[r], order));
          sums[r] = hn::MulAdd(weight, taps, sums[r]);
        }
      }
    }
    RETROGRAD_UNROLL
    for (int r = 0; r < kChains; ++r) {
      column + kLanes <= columns ? store(sums[r], to[r] + column)
                                 : store(sums[r], to[r] + column, columns - column);
    }
  }
}

template <class T>
void sum_windows(Rows from, const Windows& table, Rows to, Extent extent) {
  for (Index first = 0; first < extent.rows; first += kChains) {
    const float* sources[kChains];
    T* targets[kChains];
    RETROGRAD_UNROLL
    for (int r = 0; r < kChains; ++r) {
      const Index row = std::min(first + r, extent.rows - 1);
      sources[r] = from.row<float>(row);
      targets[r] = to.row<T>(row);
    }
    sum_windows_of(sources, table, targets, extent.columns);
  }
}

template <class T>
constexpr ResampleKernels kKernels{kLanes, sum_rows<T, float>, sum_rows<float, T>, sum_windows<T>};

}  // namespace

ResampleKernels resample_kernels_for(DType dtype) {
  if (dtype == DType::float32) return kKernels<float>;
  return dtype == DType::float16 ? kKernels<Float16> : kKernels<BFloat16>;
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

ResampleKernels resample_kernels(Isa isa, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, resample_kernels_for)(dtype);
}

}  // namespace retrograd::cpu
#endif
