#include "cpu/batch_norm/kernels.h"

#include <algorithm>

#include "core/buffer.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/batch_norm/kernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using Doubles = hn::Repartition<double, D>;

struct Sums {
  V scale;
  V bias;
};

// Walks down the rows of a tile.
template <class T, bool Gated, bool Summing>
class Cursor {
 public:
  HWY_INLINE explicit Cursor(const BatchNormTile& tile)
      : dy_(tile.dy),
        x_(tile.x),
        gate_(tile.gate),
        dx_(tile.dx),
        distance_(prefetch_distance<T>(tile.extent.columns, (tile.dx.data ? tile.dx : tile.x).stride)) {}

  // One vector, or its first `count` lanes if that is given. dx may be any input, so it is written last.
  template <class... Count>
  HWY_INLINE void step(Index at, V mean, V factor, Sums& sums, Count... count) const {
    V dy = load(dy_.place + at, count...);
    if constexpr (Gated) dy = hn::IfThenElseZero(hn::Gt(load(gate_.place + at, count...), zero()), dy);
    if constexpr (Summing) {
      pin(dy);  // Or it would be loaded for each of its three uses.
      V centred = hn::Sub(load(x_.place + at, count...), mean);
      // Past the end, 0 times an infinite mean would spoil the sum.
      ((centred = hn::IfThenElseZero(hn::FirstN(D(), count), centred)), ...);
      sums = {hn::MulAdd(dy, centred, sums.scale), hn::Add(dy, sums.bias)};
      if (dx_.place == nullptr) return;
    }
    store(hn::Mul(dy, factor), dx_.place + at, count...);
  }

  // A line of each tensor, some way beyond `at`.
  HWY_INLINE void prefetch_line(Index at) const {
    const Index bytes = at * Index{sizeof(T)} + distance_;
    prefetch(dy_.place, bytes);
    if constexpr (Gated) prefetch(gate_.place, bytes);
    if constexpr (Summing) prefetch(x_.place, bytes);
    if (!Summing || dx_.place != nullptr) prefetch(dx_.place, bytes);
  }

  [[nodiscard]] HWY_INLINE Cursor below(Index rows) const {
    Cursor result = *this;
    result.dy_.place += rows * dy_.stride;
    result.x_.place += rows * x_.stride;
    result.gate_.place += rows * gate_.stride;
    result.dx_.place += rows * dx_.stride;
    return result;
  }

 private:
  struct Walk {
    HWY_INLINE explicit Walk(const Rows& rows) : place(rows.row<T>(0)), stride(rows.data ? rows.stride : 0) {}

    T* place;
    Index stride;
  };

  Walk dy_;
  Walk x_;
  Walk gate_;
  Walk dx_;
  Index distance_;
};

// Adds up the even lanes into `even` and the odd ones into `odd`.
template <class Tag>
HWY_INLINE void add_pairs(Tag tag, hn::Vec<Tag> pairs, double& even, double& odd) {
  if constexpr (hn::MaxLanes(Tag()) == 2) {
    even += hn::GetLane(pairs);
    odd += hn::ExtractLane(pairs, 1);
  } else {
    const hn::Half<decltype(tag)> half;
    add_pairs(half, hn::Add(hn::LowerHalf(half, pairs), hn::UpperHalf(half, pairs)), even, odd);
  }
}

// One reduction serves both sums, which matters on a small map.
HWY_INLINE void add_lanes(const Sums& sums, const BatchNormState& state, Index parameter) {
  const V lower = hn::InterleaveLower(D(), sums.scale, sums.bias);
  const V upper = hn::InterleaveUpper(D(), sums.scale, sums.bias);
  add_pairs(D(), hn::Add(lower, upper), state.scale_sums[parameter], state.bias_sums[parameter]);
}

HWY_INLINE void add_to_doubles(V terms, double* to) {
  double* const upper = to + kLanes / 2;
  hn::StoreU(hn::Add(hn::LoadU(Doubles(), to), hn::PromoteLowerTo(Doubles(), terms)), Doubles(), to);
  hn::StoreU(hn::Add(hn::LoadU(Doubles(), upper), hn::PromoteUpperTo(Doubles(), terms)), Doubles(), upper);
}

// Lane i of the result is the sum of vector i's lanes.
template <int Count>
HWY_INLINE V add_each(const V* vectors) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    const V lower = add_each<Count / 2>(vectors);
    const V upper = add_each<Count / 2>(vectors + Count / 2);
    return hn::Add(hn::ConcatEven(D(), upper, lower), hn::ConcatOdd(D(), upper, lower));
  }
}

// Short rows with no gaps, such as 7x7 maps, go as one run of whole vectors, some of which span two rows.
template <class T, bool Gated, bool Summing>
void by_packed_row(const BatchNormTile& tile, const BatchNormState& shared_state) {
  const BatchNormState state = shared_state;
  const auto [rows, columns] = tile.extent;
  const Cursor<T, Gated, Summing> cursor(tile);
  const bool prefetches = !tile.is_cached;
  Index prefetched = 0;
  Sums next{zero(), zero()};
  // As many rows as there are lanes are reduced together.
  V scale_sums[kLanes];
  V bias_sums[kLanes];
  for (Index row = 0, at = 0, end = columns; row < rows; ++row, end += columns) {
    const V mean = broadcast(state.mean[row]);
    const V factor = broadcast(state.factor[row]);
    Sums sums = next;
    next = {zero(), zero()};
    for (; prefetches && prefetched < end; prefetched += kCacheLine / Index{sizeof(T)})
      cursor.prefetch_line(prefetched);
    for (; at + kLanes <= end; at += kLanes) cursor.step(at, mean, factor, sums);
    if (row + 1 < rows) {
      const auto here = hn::FirstN(D(), static_cast<std::size_t>(end - at));
      cursor.step(at, hn::IfThenElse(here, mean, broadcast(state.mean[row + 1])),
                  hn::IfThenElse(here, factor, broadcast(state.factor[row + 1])), next);
      sums = {hn::MaskedAddOr(sums.scale, here, sums.scale, next.scale),
              hn::MaskedAddOr(sums.bias, here, sums.bias, next.bias)};
      next = {hn::IfThenZeroElse(here, next.scale), hn::IfThenZeroElse(here, next.bias)};
      at += kLanes;
    } else {
      cursor.step(at, mean, factor, sums, end - at);
    }
    if constexpr (Summing) {
      const Index lane = row & (kLanes - 1);
      if (row - lane + kLanes > rows) {
        add_lanes(sums, state, row);
        continue;
      }
      scale_sums[lane] = sums.scale;
      bias_sums[lane] = sums.bias;
      if (lane + 1 < kLanes) continue;
      add_to_doubles(add_each<kLanes>(scale_sums), state.scale_sums + row - lane);
      add_to_doubles(add_each<kLanes>(bias_sums), state.bias_sums + row - lane);
    }
  }
}

template <class T, bool Gated, bool Summing>
void by_row(const BatchNormTile& tile, const BatchNormState& shared_state, Index step) {
  const bool prefetches = !tile.is_cached;
  constexpr Index kPair = Index{2} * kLanes;
  const BatchNormState state = shared_state;
  const auto [rows, columns] = tile.extent;
  if (step == 1 && columns >= kLanes && columns < kSumDepth * kLanes && tile.is_packed()) {
    return by_packed_row<T, Gated, Summing>(tile, state);
  }
  Cursor<T, Gated, Summing> cursor(tile);
  for (Index row = 0; row < rows; ++row, cursor = cursor.below(1)) {
    const Index parameter = row * step;
    const V mean = broadcast(state.mean[parameter]);
    const V factor = broadcast(state.factor[parameter]);
    for (Index at = 0; at < columns;) {
      const Index end = std::min(at + kSumDepth * kPair, columns);
      Sums first{zero(), zero()};
      Sums second{zero(), zero()};
      for (; at + kPair <= end; at += kPair) {
        for (Index i = 0; prefetches && i < kPair; i += kCacheLine / Index{sizeof(T)})
          cursor.prefetch_line(at + i);
        cursor.step(at, mean, factor, first);
        cursor.step(at + kLanes, mean, factor, second);
      }
      if (at + kLanes <= end) {
        cursor.step(at, mean, factor, first);
        at += kLanes;
      }
      if (at < end) cursor.step(at, mean, factor, second, end - at);
      at = end;
      const Sums both{hn::Add(first.scale, second.scale), hn::Add(first.bias, second.bias)};
      if constexpr (Summing) add_lanes(both, state, parameter);
    }
  }
}

void move_sums(float* from, double* to, Index count) {
  for (Index i = 0; i < count; i += kLanes) {
    add_to_doubles(load(from + i), to + i);
    store(zero(), from + i);
  }
}

// A few rows side by side share the loads and stores of their parameters and sums.
template <int Rows, class T, bool Gated, bool Summing>
HWY_INLINE void along_rows(const Cursor<T, Gated, Summing> cursor, const BatchNormState& state, Index first,
                           Index columns, bool prefetches) {
  constexpr Index kLine = kCacheLine / Index{sizeof(T)};
  const float* means = state.mean + first;
  const float* factors = state.factor + first;
  float* scale_sums = state.recent_scale_sums;
  float* bias_sums = state.recent_bias_sums;
  const auto step = [&](Index at, auto... count) HWY_ATTR {
    Sums sums{load(scale_sums + at), load(bias_sums + at)};
    const V mean = load(means + at);
    const V factor = load(factors + at);
    RETROGRAD_UNROLL
    for (int row = 0; row < Rows; ++row) cursor.below(row).step(at, mean, factor, sums, count...);
    if constexpr (Summing) {
      store(sums.scale, scale_sums + at);
      store(sums.bias, bias_sums + at);
    }
  };
  Index at = 0;
  for (; at + kLine <= columns; at += kLine) {
    if (prefetches) cursor.prefetch_line(at);
    RETROGRAD_UNROLL
    for (Index i = 0; i < kLine; i += kLanes) step(at + i);
  }
  for (; at + kLanes <= columns; at += kLanes) step(at);
  if (at < columns) step(at, columns - at);
}

// The sums stay in L1 and not in registers, so that memory is walked in order however wide the rows are.
template <class T, bool Gated, bool Summing>
void by_column(const BatchNormTile& tile, const BatchNormState& state, Index first) {
  constexpr int kRowsAtOnce = 4;
  const auto [rows, columns] = tile.extent;
  const Cursor<T, Gated, Summing> cursor(tile);
  for (Index row = 0; row < rows;) {
    const Index end = std::min(row + kSumDepth, rows);
    for (; tile.is_cached && row + kRowsAtOnce <= end; row += kRowsAtOnce)
      along_rows<kRowsAtOnce>(cursor.below(row), state, first, columns, false);
    for (; row < end; ++row) along_rows<1>(cursor.below(row), state, first, columns, !tile.is_cached);
    if constexpr (Summing) {
      move_sums(state.recent_scale_sums, state.scale_sums + first, columns);
      move_sums(state.recent_bias_sums, state.bias_sums + first, columns);
    }
  }
}

template <class T>
void prepare(const PackedParameters& parameters, Index count, float epsilon, const BatchNormState& state) {
  for (Index i = 0; i < count; i += kLanes) {
    const Index lanes = std::min<Index>(kLanes, count - i);
    const auto read = [&](const std::byte* values)
                          HWY_ATTR { return load(reinterpret_cast<const T*>(values) + i, lanes); };
    const V spread = hn::Add(read(parameters.variance), broadcast(epsilon));
    const V reciprocal =
        hn::Div(broadcast(1), hn::Sqrt(hn::IfThenElse(hn::FirstN(D(), lanes), spread, broadcast(1))));
    store(read(parameters.mean), state.mean + i);
    store(reciprocal, state.reciprocal + i);
    store(hn::Mul(read(parameters.scale), reciprocal), state.factor + i);
  }
}

template <class T>
void round_sums(const double* sums, const float* factors, Index count, std::byte* to) {
  const hn::Rebind<float, Doubles> half;
  const auto rounded = [&](Index i) HWY_ATTR {
    auto sum = hn::LoadU(Doubles(), sums + i);
    if (factors != nullptr) sum = hn::Mul(sum, hn::PromoteTo(Doubles(), hn::LoadU(half, factors + i)));
    return hn::DemoteTo(half, sum);
  };
  for (Index i = 0; i < count; i += kLanes) {
    store(hn::Combine(D(), rounded(i + kLanes / 2), rounded(i)), reinterpret_cast<T*>(to) + i,
          std::min<Index>(kLanes, count - i));
  }
}

template <class T, bool Gated, bool Summing>
constexpr BatchNormKernels kKernels{prepare<T>, round_sums<T>, by_row<T, Gated, Summing>,
                                    by_column<T, Gated, Summing>};

template <class T>
BatchNormKernels kernels_for(BatchNormWork work) {
  if (work.gated) return work.summing ? kKernels<T, true, true> : kKernels<T, true, false>;
  return work.summing ? kKernels<T, false, true> : kKernels<T, false, false>;
}

}  // namespace

BatchNormKernels batch_norm_kernels_for(DType dtype, BatchNormWork work) {
  if (dtype == DType::float32) return kernels_for<float>(work);
  return dtype == DType::float16 ? kernels_for<Float16>(work) : kernels_for<BFloat16>(work);
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

BatchNormKernels batch_norm_kernels(Isa isa, DType data, DType parameters, BatchNormWork work) {
  const auto kernels_for = RETROGRAD_FOR_ISA(isa, batch_norm_kernels_for);
  const BatchNormKernels for_data = kernels_for(data, work);
  const BatchNormKernels for_parameters = kernels_for(parameters, work);
  return {for_parameters.prepare, for_parameters.round_sums, for_data.by_row, for_data.by_column};
}

}  // namespace retrograd::cpu
#endif
