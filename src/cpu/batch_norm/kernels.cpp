#include "cpu/batch_norm/kernels.h"

#include <algorithm>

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

// One row of a tile. The branches on absent operands always go one way, and hide behind the memory traffic.
template <class T>
class Row {
 public:
  HWY_INLINE Row(const BatchNormTile& tile, Index row)
      : dy_(tile.dy.row<T>(row)),
        x_(tile.x.row<T>(row)),
        gate_(tile.gate.row<T>(row)),
        dx_(tile.dx.row<T>(row)) {}

  // One vector, or its first `count` lanes if that is given. dx may be any input, so it is written last.
  template <class... Count>
  HWY_INLINE void step(Index at, V mean, V factor, Sums& sums, Count... count) const {
    V dy = load(dy_ + at, count...);
    if (gate_ != nullptr) dy = hn::IfThenElseZero(hn::Gt(load(gate_ + at, count...), zero()), dy);
    if (x_ != nullptr) {
      V centred = hn::Sub(load(x_ + at, count...), mean);
      ((centred = hn::IfThenElseZero(hn::FirstN(D(), count), centred)), ...);
      sums.scale = hn::MulAdd(dy, centred, sums.scale);
    }
    sums.bias = hn::Add(sums.bias, dy);
    if (dx_ != nullptr) store(hn::Mul(dy, factor), dx_ + at, count...);
  }

 private:
  const T* dy_;
  const T* x_;
  const T* gate_;
  T* dx_;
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

template <class T>
void by_row(const BatchNormTile& shared_tile, const BatchNormState& shared_state, Index step) {
  // Copies, which the stores to dx cannot alias.
  const BatchNormTile tile = shared_tile;
  const BatchNormState state = shared_state;
  constexpr Index kPair = Index{2} * kLanes;
  for (Index index = 0; index < tile.extent.rows; ++index) {
    const Row<T> row(tile, index);
    const Index parameter = index * step;
    const V mean = broadcast(state.mean[parameter]);
    const V factor = broadcast(state.factor[parameter]);
    for (Index at = 0; at < tile.extent.columns;) {
      const Index end = std::min(at + kSumDepth * kPair, tile.extent.columns);
      Sums first{zero(), zero()};
      Sums second{zero(), zero()};
      for (; at + kPair <= end; at += kPair) {
        row.step(at, mean, factor, first);
        row.step(at + kLanes, mean, factor, second);
      }
      if (at + kLanes <= end) {
        row.step(at, mean, factor, first);
        at += kLanes;
      }
      if (at < end) row.step(at, mean, factor, second, end - at);
      at = end;
      if (state.scale_sums == nullptr) continue;
      // One reduction serves both sums, which matters on a 7x7 map.
      const V scale = hn::Add(first.scale, second.scale);
      const V bias = hn::Add(first.bias, second.bias);
      add_pairs(D(), hn::Add(hn::InterleaveLower(D(), scale, bias), hn::InterleaveUpper(D(), scale, bias)),
                state.scale_sums[parameter], state.bias_sums[parameter]);
    }
  }
}

void move_sums(float* from, double* to, Index count) {
  const hn::Rebind<float, Doubles> half;
  for (Index i = 0; i < count; i += kLanes / 2) {
    const auto recent = hn::PromoteTo(Doubles(), hn::LoadU(half, from + i));
    hn::StoreU(hn::Add(hn::LoadU(Doubles(), to + i), recent), Doubles(), to + i);
    hn::StoreU(hn::Zero(half), half, from + i);
  }
}

// The sums stay in L1 and not in registers, so that memory is walked in order however wide the rows are.
template <class T>
void by_column(const BatchNormTile& shared_tile, const BatchNormState& state, Index first) {
  const BatchNormTile tile = shared_tile;
  const bool summing = state.scale_sums != nullptr;
  const float* means = state.mean + first;
  const float* factors = state.factor + first;
  float* scale_sums = state.recent_scale_sums;
  float* bias_sums = state.recent_bias_sums;
  for (Index index = 0; index < tile.extent.rows; ++index) {
    const Row<T> row(tile, index);
    const auto step = [&](Index at, auto... count) HWY_ATTR {
      Sums sums{load(scale_sums + at), load(bias_sums + at)};
      row.step(at, load(means + at), load(factors + at), sums, count...);
      if (!summing) return;
      store(sums.scale, scale_sums + at);
      store(sums.bias, bias_sums + at);
    };
    Index at = 0;
    for (; at + kLanes <= tile.extent.columns; at += kLanes) step(at);
    if (at < tile.extent.columns) step(at, tile.extent.columns - at);
    if (summing && ((index + 1) % kSumDepth == 0 || index + 1 == tile.extent.rows)) {
      move_sums(scale_sums, state.scale_sums + first, tile.extent.columns);
      move_sums(bias_sums, state.bias_sums + first, tile.extent.columns);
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

template <class T>
constexpr BatchNormKernels kKernels{prepare<T>, round_sums<T>, by_row<T>, by_column<T>};

}  // namespace

BatchNormKernels batch_norm_kernels_for(DType dtype) {
  if (dtype == DType::float32) return kKernels<float>;
  return dtype == DType::float16 ? kKernels<Float16> : kKernels<BFloat16>;
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

BatchNormKernels batch_norm_kernels(Isa isa, DType data, DType parameters) {
  const auto kernels_for = RETROGRAD_FOR_ISA(isa, batch_norm_kernels_for);
  const BatchNormKernels for_data = kernels_for(data);
  const BatchNormKernels for_parameters = kernels_for(parameters);
  return {for_parameters.prepare, for_parameters.round_sums, for_data.by_row, for_data.by_column};
}

}  // namespace retrograd::cpu
#endif
