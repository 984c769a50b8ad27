#include "cpu/pool/kernels.h"

#include <limits>

#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/pool/kernels.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using pool::Gathering;
using pool::Read;
using Taps = hn::RebindToSigned<D>;
using TapBytes = hn::Rebind<std::uint8_t, D>;
using Winners = pool::Band<std::uint8_t>;

// What one vector of channels of one target reads.
struct Window {
  [[nodiscard]] HWY_INLINE V value(const Read& row, const Read& column) const {
    const float* from = source.at(row.source, column.source) + channel;
    return lanes == kLanes ? load(from) : load(from, lanes);
  }

  pool::Band<const float> source;
  std::span<const Read> rows;
  std::span<const Read> columns;
  Index target;
  Index channel;
  Index lanes;
};

template <class Reduce>
HWY_INLINE void gather(const Gathering all, const Reduce& reduce) {
  const std::span<const Read> rows = all.reads.rows[all.row];
  float* sums = all.sums;
  for (Index x = all.columns.begin; x < all.columns.end; ++x, sums += all.sum_step) {
    const std::span<const Read> columns = all.reads.columns[x];
    Index c = 0;
    for (; c + kLanes <= all.channels; c += kLanes) {
      store(reduce(Window{all.source, rows, columns, x, c, kLanes}), sums + c);
    }
    if (c < all.channels) store(reduce(Window{all.source, rows, columns, x, c, all.channels - c}), sums + c);
  }
}

void weighted_sum(const Gathering& gathering) {
  gather(gathering, [](const Window& window) HWY_ATTR {
    V sum = zero();
    for (const Read& row : window.rows) {
      V line = zero();
      for (const Read& column : window.columns) {
        line = hn::MulAdd(window.value(row, column), broadcast(column.weight), line);
      }
      sum = hn::MulAdd(line, broadcast(row.weight), sum);
    }
    return sum;
  });
}

void maximum(const Gathering& gathering, const Winners& winners) {
  gather(gathering, [winners, y = gathering.row](const Window& window) HWY_ATTR {
    const bool is_empty = window.rows.empty() || window.columns.empty();
    auto winner = hn::Set(Taps(), is_empty ? 0 : window.rows[0].tap + window.columns[0].tap);
    V largest = broadcast(-std::numeric_limits<float>::infinity());
    for (const Read& row : window.rows) {
      for (const Read& column : window.columns) {
        const V value = window.value(row, column);
        const auto wins = hn::Or(hn::Gt(value, largest), hn::IsNaN(value));
        largest = hn::IfThenElse(wins, value, largest);
        winner = hn::IfThenElse(hn::RebindMask(Taps(), wins), hn::Set(Taps(), row.tap + column.tap), winner);
      }
    }
    hn::StoreU(hn::DemoteTo(TapBytes(), winner), TapBytes(), winners.at(y, window.target) + window.channel);
    return largest;
  });
}

void sum_winners(const Gathering& gathering, const Winners& winners) {
  gather(gathering, [winners](const Window& window) HWY_ATTR {
    V sum = zero();
    for (const Read& row : window.rows) {
      for (const Read& column : window.columns) {
        const auto winner = hn::LoadU(TapBytes(), winners.at(row.source, column.source) + window.channel);
        const auto won = hn::Eq(hn::PromoteTo(Taps(), winner), hn::Set(Taps(), row.tap + column.tap));
        sum = hn::Add(sum, hn::IfThenElseZero(hn::RebindMask(D(), won), window.value(row, column)));
      }
    }
    return sum;
  });
}

pool::Kernels pool_table() { return {weighted_sum, maximum, sum_winners}; }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

pool::Kernels pool::kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, pool_table)(); }

}  // namespace retrograd::cpu
#endif
