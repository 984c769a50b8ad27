#include "cpu/resample/kernels.h"

#include <algorithm>

#include "cpu/prefetch.h"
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
// A sum walks several rows at once, and each gets less than the usual prefetch distance.
constexpr Index kPrefetchDistance = kPrefetchBytes / 2;

// Inward, a sum goes from dy to the buffer, and outward from the buffer to dx. T is the tensor's type.
enum class Way : std::uint8_t { inward, outward };

// `Vectors` vectors of one row, of which the last has only `count` lanes if that is given.
template <class T, Way Going, int Vectors, class... Count>
HWY_INLINE void sum_run(const RowSum& sum, const TapRun& taps, Index row, Index column, Count... count) {
  constexpr bool kInward = Going == Way::inward;
  V sums[Vectors];
  RETROGRAD_UNROLL
  for (V& each : sums) each = zero();
  for (Index tap = 0; tap < taps.count; ++tap) {
    const auto* from =
        sum.from.row<std::conditional_t<kInward, T, float>>(taps.first - sum.first_output + tap) + column;
    const V weight = broadcast(taps.weights[tap]);
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v, from += kLanes) {
      if constexpr (kInward) prefetch(from, kPrefetchDistance);
      sums[v] = hn::MulAdd(weight, v + 1 < Vectors ? load(from) : load(from, count...), sums[v]);
    }
  }
  auto* to = sum.to.row<std::conditional_t<kInward, float, T>>(row) + column;
  RETROGRAD_UNROLL
  for (int v = 0; v < Vectors; ++v, to += kLanes) {
    if constexpr (kInward) {
      // Whole vectors, since a load has to wait for a partial store.
      store(hn::MulAdd(broadcast(sum.scale), sums[v], sum.accumulate ? load(to) : zero()), to);
    } else {
      prefetch(to, kPrefetchDistance);
      v + 1 < Vectors ? store(sums[v], to) : store(sums[v], to, count...);
    }
  }
}

template <class T, Way Going>
void sum_rows(const RowSum& shared) {
  // A copy, which the stores cannot alias.
  const RowSum sum = shared;
  const Index whole = sum.columns / kRun * kRun;
  const Index vectors = ceil_div(sum.columns - whole, kLanes);
  const Index last = sum.columns - whole - (vectors - 1) * kLanes;
  for (Index row = 0; row < sum.inputs.size(); ++row) {
    const TapRun taps = sum.taps.of(sum.inputs.begin + row);
    for (Index column = 0; column < whole; column += kRun) sum_run<T, Going, kChains>(sum, taps, row, column);
    if (vectors == 1) sum_run<T, Going, 1>(sum, taps, row, whole, last);
    if (vectors == 2) sum_run<T, Going, 2>(sum, taps, row, whole, last);
    if (vectors == 3) sum_run<T, Going, 3>(sum, taps, row, whole, last);
    if (vectors == 4) sum_run<T, Going, 4>(sum, taps, row, whole, last);
  }
}

// Four rows share each step's permutation and weights. Past the last row, they repeat it.
template <class T>
HWY_INLINE void sum_windows_of(const float* const (&from)[kChains], const Windows& table,
                               T* const (&to)[kChains], Index columns, Index distance) {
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
      prefetch(to[r] + column, distance);
      column + kLanes <= columns ? store(sums[r], to[r] + column)
                                 : store(sums[r], to[r] + column, columns - column);
    }
  }
}

template <class T>
void sum_windows(Rows from, const Windows& table, Rows to, Extent extent) {
  constexpr Index kBytes = kChains * sizeof(T);
  const Index distance = ceil_div(kPrefetchDistance, extent.columns * kBytes) * to.stride * kBytes;
  for (Index first = 0; first < extent.rows; first += kChains) {
    const float* sources[kChains];
    T* targets[kChains];
    RETROGRAD_UNROLL
    for (int r = 0; r < kChains; ++r) {
      const Index row = std::min(first + r, extent.rows - 1);
      sources[r] = from.row<float>(row);
      targets[r] = to.row<T>(row);
    }
    sum_windows_of(sources, table, targets, extent.columns, distance);
  }
}

template <class T>
constexpr ResampleKernels kKernels{kLanes, sum_rows<T, Way::inward>, sum_rows<T, Way::outward>,
                                   sum_windows<T>};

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
