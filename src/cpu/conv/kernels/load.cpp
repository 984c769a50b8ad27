// The loader: copies a box of any type and strides into float32 scratch, channels last.
#include <utility>

#include "cpu/conv/kernels/kernels.h"
#include "cpu/conv/kernels/wide_depthwise.h"
#include "cpu/matmul/tile.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/load.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::Patch;
using conv::Tensor;

template <class T, bool Dense>
HWY_INLINE void copy_pixels(const Tensor from, Index pixels, Index channels, const Patch to) {
  const Index stride = Dense ? Index{sizeof(T)} : from.channel;
  for (Index x = 0; x < pixels; ++x) {
    const std::byte* source = from.data + x * from.column;
    float* const pixel = to.data + x * to.column;
    Index c = 0;
    for (; c + kLanes <= channels; c += kLanes, source += kLanes * stride) {
      store(load_lanes<T, Dense>(source, stride, kLanes), pixel + c);
    }
    if (c < channels) store(load_lanes<T, Dense>(source, stride, channels - c), pixel + c, channels - c);
  }
}

// For the wide depthwise blocks and the planar strips, whose pixels are too short to pay for a loop.
template <class T, Index Channels>
HWY_INLINE void copy_lines(const Tensor from, Index pixels, Index /*channels*/, const Patch to) {
  for (Index x = 0; x < pixels; ++x) {
    const auto* const source = reinterpret_cast<const T*>(from.data + x * from.column);
    RETROGRAD_UNROLL
    for (Index c = 0; c < Channels; c += kLanes) store(load(source + c), to.at(0, x, c).data);
  }
}

template <class T>
HWY_INLINE void transpose_pixels(const Tensor from, Index pixels, Index channels, const Patch to) {
  for (Index c = 0; c < channels; c += kLanes) {
    const Index lanes = std::min<Index>(channels - c, kLanes);
    for (Index x = 0; x < pixels; x += kLanes) {
      const Index count = std::min<Index>(pixels - x, kLanes);
      V square[kLanes];
      load_transposed<T>(from.at(0, 0, x, c), from.channel, lanes, count, square);
      float* const corner = to.at(0, x, c).data;
      RETROGRAD_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i >= count) break;
        store_lanes<float, true>(square[i], reinterpret_cast<std::byte*>(corner + i * to.column), 0, lanes);
      }
    }
  }
}

// From a few planes to whole pixels, where a square would be mostly empty.
template <Index Channels>
HWY_INLINE void interleave_pixels(const Tensor from, Index pixels, Index /*channels*/, const Patch to) {
  Index x = 0;
  for (; x + kLanes <= pixels; x += kLanes) {
    V v[Channels];
    RETROGRAD_UNROLL
    for (Index c = 0; c < Channels; ++c) v[c] = load(from.floats_at(0, 0, 0, c) + x);
    store_interleaved(v, to.data + x * Channels);
  }
  for (; x < pixels; ++x) {
    for (Index c = 0; c < Channels; ++c) to.data[x * Channels + c] = from.floats_at(0, 0, 0, c)[x];
  }
}

// The way back, for a tensor that is taken by planes.
template <Index Planes>
HWY_INLINE void separate_planes(const Tensor from, Index /*planes*/, Index length, const Patch to) {
  const float* const source = from.floats_at(0, 0, 0, 0);
  Index x = 0;
  for (; x + kLanes <= length; x += kLanes) {
    V v[Planes];
    load_interleaved(source + x * Planes, v);
    RETROGRAD_UNROLL
    for (Index p = 0; p < Planes; ++p) store(v[p], to.at(0, p, x).data);
  }
  for (; x < length; ++x) {
    for (Index p = 0; p < Planes; ++p) *to.at(0, p, x).data = source[x * Planes + p];
  }
}

template <auto CopyRow>
void copy_rows(const Tensor& from, Index rows, Index pixels, Index channels, const Patch& to) {
  Tensor row = from;
  Patch place = to;
  for (Index y = 0; y < rows; ++y, row.data += row.row, place.data += place.row)
    CopyRow(row, pixels, channels, place);
}

// For a source whose pixels are neighbours.
template <class T, Index Few = 2>
auto* fastest_transposition(const Tensor& from, Index pixels, Index channels, const Patch& to) {
  if constexpr (std::is_same_v<T, float> && Few < kLanes) {
    if (channels == Few && to.column == Few) return copy_rows<interleave_pixels<Few>>;
    if (pixels == Few && from.channel == Few * conv::kFloatBytes) return copy_rows<separate_planes<Few>>;
    return fastest_transposition<T, (Few < 4 ? Few + 1 : 2 * Few)>(from, pixels, channels, to);
  } else {
    return copy_rows<transpose_pixels<T>>;
  }
}

template <class T>
HWY_INLINE void load_typed(Tensor from, Index rows, Index pixels, Index channels, Patch to) {
  constexpr Index kElement = sizeof(T);
  if (channels == 1) from.channel = kElement;
  if (from.column != kElement && from.row == kElement && rows > 1) {
    std::swap(rows, pixels);
    std::swap(from.row, from.column);
    std::swap(to.row, to.column);
  }
  if (from.row == pixels * from.column && to.row == pixels * to.column) pixels *= std::exchange(rows, 1);
  if (from.is_channels_last() && from.column == channels * kElement && to.column == channels) {
    channels *= std::exchange(pixels, 1);
  }
  constexpr Index kStrip = matmul::kPlanarVectors * kLanes;
  auto* copy = copy_rows<copy_pixels<T, true>>;
  if (channels == conv::kBlockChannels) copy = copy_rows<copy_lines<T, conv::kBlockChannels>>;
  if (channels == kStrip) copy = copy_rows<copy_lines<T, kStrip>>;
  if (!from.is_channels_last()) {
    copy = from.column == kElement ? fastest_transposition<T>(from, pixels, channels, to)
                                   : copy_rows<copy_pixels<T, false>>;
  }
  copy(from, rows, pixels, channels, to);
}

void load_box(const Tensor& from, const conv::Box& box, const Patch& to) {
  if (box.rows.count <= 0 || box.columns.count <= 0) return;
  const Index rows = box.rows.count;
  const Index pixels = box.columns.count;
  const Index channels = box.channels.count;
  if (from.dtype == DType::float32) return load_typed<float>(from.part(box), rows, pixels, channels, to);
  if (from.dtype == DType::float16) return load_typed<Float16>(from.part(box), rows, pixels, channels, to);
  load_typed<BFloat16>(from.part(box), rows, pixels, channels, to);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::Load conv::load_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, load_box); }

}  // namespace retrograd::cpu
#endif
