// The epilogue: takes a box of float32 sums through the steps of epilogue.h, along the target's own layout.
#include <cstdlib>
#include <utility>

#include "cpu/conv/kernels/kernels.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/finish.cpp"
#include <hwy/foreach_target.h>

#include "cpu/activation/curves-inl.h"
#include "cpu/conv/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::Epilogue;
using conv::Patch;
using conv::Tensor;

constexpr Index kBitBytes = conv::bit_bytes_per_pixel(kLanes, kLanes);

// One tensor as a loop nest sees it: strides in bytes between lines, and between the lanes of a line.
struct Lines {
  [[nodiscard]] const std::byte* at(Index i, Index j) const { return data + i * line + j * lane; }

  const std::byte* data;
  Index line;
  Index lane;
};

struct Operands {
  Lines target;
  Lines add;
  Lines gate;
};

template <class T, bool Dense>
HWY_INLINE V add_and_gate(V value, const Operands& to, Index line, Index lane, Index count) {
  if (to.add.data != nullptr) {
    value = hn::Add(value, load_lanes<T, Dense>(to.add.at(line, lane), to.add.lane, count));
  }
  if (to.gate.data != nullptr) {
    const V gate = load_lanes<T, Dense>(to.gate.at(line, lane), to.gate.lane, count);
    value = hn::IfThenElseZero(hn::Gt(gate, zero()), value);
  }
  return value;
}

template <class T, bool Dense>
HWY_INLINE void write(V value, const Operands& to, Index line, Index lane, Index count) {
  store_lanes<T, Dense>(value, const_cast<std::byte*>(to.target.at(line, lane)), to.target.lane, count);
}

// Lets the compiler see the strides.
template <class T, bool Dense>
HWY_INLINE Operands with_known_lanes(Operands to) {
  if constexpr (Dense) to.target.lane = to.add.lane = to.gate.lane = sizeof(T);
  return to;
}

// A line is a pixel.
template <class T, bool Dense>
void along_channels(const Operands& operands, const Patch sums, Index pixels, Index channels) {
  const Operands to = with_known_lanes<T, Dense>(operands);
  for (Index x = 0; x < pixels; ++x) {
    const auto step = [&](Index c, Index count) HWY_ATTR {
      const V sum = load(sums.data + x * sums.column + c);
      write<T, Dense>(add_and_gate<T, Dense>(sum, to, x, c, count), to, x, c, count);
    };
    Index c = 0;
    for (; c + kLanes <= channels; c += kLanes) step(c, kLanes);
    if (c < channels) step(c, channels - c);
  }
}

// A line is a channel.
template <class T, bool Dense>
void along_pixels(const Operands& operands, const Patch sums, Index pixels, Index channels) {
  const Operands to = with_known_lanes<T, Dense>(operands);
  const bool fused = !Dense || to.add.data != nullptr || to.gate.data != nullptr;
  for (Index c = 0; c < channels; c += kLanes) {
    const Index lines = std::min<Index>(channels - c, kLanes);
    for (Index x = 0; x < pixels; x += kLanes) {
      const Index count = std::min<Index>(pixels - x, kLanes);
      V square[kLanes];
      load_transposed<float>(reinterpret_cast<const std::byte*>(sums.at(0, x, c).data),
                             sums.column * conv::kFloatBytes, count, kLanes, square);
      if (!fused && lines == kLanes && count == kLanes) {
        RETROGRAD_UNROLL
        for (int i = 0; i < kLanes; ++i) write<T, true>(square[i], to, c + i, x, kLanes);
        continue;
      }
      V spilled[kLanes];
      RETROGRAD_UNROLL
      for (int i = 0; i < kLanes; ++i) spilled[i] = square[i];
      for (Index i = 0; i < lines; ++i) {
        write<T, Dense>(add_and_gate<T, Dense>(spilled[i], to, c + i, x, count), to, c + i, x, count);
      }
    }
  }
}

// Highway may touch 8 bytes of a mask, so the bits pass through a word.
HWY_INLINE hn::Mask<D> load_bits(const std::byte* from) {
  std::uint64_t word = 0;
  hwy::CopyBytes<kBitBytes>(from, &word);
  return hn::LoadMaskBits(D(), reinterpret_cast<const std::uint8_t*>(&word));
}

HWY_INLINE void store_bits(hn::Mask<D> mask, std::byte* to) {
  std::uint64_t word = 0;
  hn::StoreMaskBits(D(), mask, reinterpret_cast<std::uint8_t*>(&word));
  hwy::CopyBytes<kBitBytes>(&word, to);
}

// A network's steps, in float32. `bits` is the offset of the first pixel's first byte.
template <bool Dense>
void along_layer(const Epilogue& epilogue, const Operands& operands, const Patch sums, Index pixels,
                 conv::Span channels, Index bits, Index bit_step) {
  const Operands to = with_known_lanes<float, Dense>(operands);
  const float* const bias = epilogue.bias != nullptr ? epilogue.bias + channels.first : nullptr;
  const std::byte* const gate_bits = epilogue.gate_bits;
  std::byte* const active_bits = epilogue.active_bits;
  const bool clamps = epilogue.clamp.has_value();
  const bool leaks = epilogue.leak != 0;
  const V leak = broadcast(epilogue.leak);
  const V lower = broadcast(epilogue.clamp.value_or(conv::Clamp{}).lower);
  const V upper = broadcast(epilogue.clamp.value_or(conv::Clamp{}).upper);
  for (Index x = 0; x < pixels; ++x, bits += bit_step) {
    Index byte = bits;
    const auto step = [&](Index c, Index count) HWY_ATTR {
      V value = load(sums.data + x * sums.column + c);
      if (bias != nullptr) value = hn::Add(value, count == kLanes ? load(bias + c) : load(bias + c, count));
      value = add_and_gate<float, Dense>(value, to, x, c, count);
      if (gate_bits != nullptr) {
        value = hn::IfThenElse(load_bits(gate_bits + byte), value, leaks ? hn::Mul(value, leak) : zero());
      }
      if (clamps) {
        // A NaN fails both comparisons, and so passes in both directions, as in PyTorch.
        const auto below = hn::Le(value, lower);
        const auto above = hn::Ge(value, upper);
        if (active_bits != nullptr) store_bits(hn::Not(hn::Or(below, above)), active_bits + byte);
        value =
            hn::IfThenElse(below, leaks ? hn::Mul(value, leak) : lower, hn::IfThenElse(above, upper, value));
      }
      write<float, Dense>(value, to, x, c, count);
    };
    Index c = 0;
    for (; c + kLanes <= channels.count; c += kLanes, byte += kBitBytes) step(c, kLanes);
    if (c < channels.count) step(c, channels.count - c);
  }
}

// What a ReLU network spends its time on: whole vectors, channels last, no leak. Choosing the steps at run
// time would cost more than they do.
template <bool Biases, bool Adds, bool Gates, bool Clamps>
void along_vectors(const Epilogue& epilogue, const Operands& to, const Patch sums, Index pixels,
                   conv::Span channels, Index bits, Index bit_step) {
  const float* const bias = Biases ? epilogue.bias + channels.first : nullptr;
  const V lower = broadcast(epilogue.clamp.value_or(conv::Clamp{}).lower);
  const V upper = broadcast(epilogue.clamp.value_or(conv::Clamp{}).upper);
  const std::byte* const gate_bits = epilogue.gate_bits;
  std::byte* const active_bits = epilogue.active_bits;
  const Lines targets = to.target;
  const Lines addends = to.add;
  for (Index x = 0; x < pixels; ++x, bits += bit_step) {
    const float* const sum = sums.at(0, x).data;
    const auto* const add = reinterpret_cast<const float*>(addends.at(Adds ? x : 0, 0));
    auto* const target = reinterpret_cast<float*>(const_cast<std::byte*>(targets.at(x, 0)));
    for (Index c = 0, byte = bits; c < channels.count; c += kLanes, byte += kBitBytes) {
      V value = load(sum + c);
      if constexpr (Biases) value = hn::Add(value, load(bias + c));
      if constexpr (Adds) value = hn::Add(value, load(add + c));
      if constexpr (Gates) value = hn::IfThenElseZero(load_bits(gate_bits + byte), value);
      if constexpr (Clamps) {
        const auto below = hn::Le(value, lower);
        const auto above = hn::Ge(value, upper);
        store_bits(hn::Not(hn::Or(below, above)), active_bits + byte);
        value = hn::IfThenElse(below, lower, hn::IfThenElse(above, upper, value));
      }
      store(value, target + c);
    }
  }
}

// For a dense target.
template <bool Adds>
auto* fastest_along(const Epilogue& epilogue, Index channels) {
  if (channels % kLanes != 0 || epilogue.leak != 0 || epilogue.gate) return along_layer<true>;
  const bool gates = epilogue.gate_bits != nullptr;
  if (epilogue.bias == nullptr && gates && !epilogue.clamp) return along_vectors<false, Adds, true, false>;
  if (epilogue.bias == nullptr || gates) return along_layer<true>;
  if (!epilogue.clamp) return along_vectors<true, Adds, false, false>;
  return epilogue.active_bits != nullptr ? along_vectors<true, Adds, false, true> : along_layer<true>;
}

// The same, for an activation that keeps its slopes. `Whole` promises whole vectors, channels last.
template <bool Whole>
void along_curve(const Epilogue& epilogue, const Operands& operands, const Patch sums, Index pixels,
                 conv::Span channels, Index bits, Index bit_step) {
  const Operands to = with_known_lanes<float, Whole>(operands);
  const float* const bias = epilogue.bias != nullptr ? epilogue.bias + channels.first : nullptr;
  const std::optional<Activation::Kind> curve = epilogue.curve;
  float* const all_slopes = epilogue.slopes;
  for (Index x = 0; x < pixels; ++x, bits += bit_step) {
    float* const slopes = all_slopes + bits / kBitBytes * kLanes;
    for (Index c = 0; c < channels.count; c += kLanes) {
      const Index count = Whole ? kLanes : std::min<Index>(channels.count - c, kLanes);
      V value = load(sums.data + x * sums.column + c);
      if (bias != nullptr) value = hn::Add(value, Whole ? load(bias + c) : load(bias + c, count));
      value = add_and_gate<float, Whole>(value, to, x, c, count);
      if (curve) {
        const CurvePoint point = curve_at(*curve, value);
        store(point.slope, slopes + c);
        value = point.value;
      } else {
        value = hn::Mul(value, load(slopes + c));
      }
      write<float, Whole>(value, to, x, c, count);
    }
  }
}

template <class T>
void finish_typed(const Epilogue& epilogue, const conv::Box& box, const Patch& sums) {
  constexpr Index kElement = sizeof(T);
  const Tensor target = epilogue.target.part(box);
  const Tensor add = epilogue.add.part(box);
  const Tensor gate = epilogue.gate.part(box);
  const auto all = [&](const auto& holds) {
    return holds(target) && (!add || holds(add)) && (!gate || holds(gate));
  };
  const bool layer = epilogue.is_for_layers();
  Index rows = box.rows.count;
  Index pixels = box.columns.count;
  Index channels = box.channels.count;
  if (!layer && sums.row == pixels * sums.column &&
      all([&](const Tensor& t) { return t.row == pixels * t.column; })) {
    pixels *= std::exchange(rows, 1);
  }
  const bool flat = !layer && sums.column == channels && all([&](const Tensor& t) {
    return (t.is_channels_last() || channels == 1) && t.column == channels * kElement;
  });
  if (flat) channels *= std::exchange(pixels, 1);

  const bool by_pixels = !layer && !flat && std::abs(target.column) < std::abs(target.channel) && pixels > 1;
  const auto lane_of = [&](const Tensor& t) { return flat ? kElement : by_pixels ? t.column : t.channel; };
  const bool dense = all([&](const Tensor& t) { return lane_of(t) == kElement; });
  for (Index y = 0; y < rows; ++y) {
    const auto lines_of = [&](const Tensor& t) {
      return Lines{t ? t.data + y * t.row : nullptr, by_pixels ? t.channel : t.column, lane_of(t)};
    };
    const Operands to{lines_of(target), lines_of(add), lines_of(gate)};
    if (layer) {
      const Tensor& bits = epilogue.bit_strides;
      const Index first = box.image * bits.image + (box.rows.first + y * box.rows.step) * bits.row +
                          box.columns.first * bits.column + box.channels.first / kLanes * kBitBytes;
      const auto along = epilogue.slopes != nullptr
                             ? (dense && channels % kLanes == 0 ? along_curve<true> : along_curve<false>)
                         : !dense ? along_layer<false>
                         : add    ? fastest_along<true>(epilogue, channels)
                                  : fastest_along<false>(epilogue, channels);
      along(epilogue, to, sums.at(y, 0), pixels, box.channels, first, box.columns.step * bits.column);
    } else if (by_pixels) {
      (dense ? along_pixels<T, true> : along_pixels<T, false>)(to, sums.at(y, 0), pixels, channels);
    } else {
      (dense ? along_channels<T, true> : along_channels<T, false>)(to, sums.at(y, 0), pixels, channels);
    }
  }
}

void finish_box(const Epilogue& epilogue, const conv::Box& box, const Patch& sums) {
  if (box.rows.count <= 0 || box.columns.count <= 0) return;
  if (epilogue.target.dtype == DType::float32) return finish_typed<float>(epilogue, box, sums);
  if (epilogue.target.dtype == DType::float16) return finish_typed<Float16>(epilogue, box, sums);
  finish_typed<BFloat16>(epilogue, box, sums);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::Finish conv::finish_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, finish_box); }

}  // namespace retrograd::cpu
#endif
