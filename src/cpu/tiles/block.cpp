#include "cpu/tiles/block.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <utility>

#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/tiles/block.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

// At most kLanes x kLanes elements. Each round shuffles the two halves of the square like a deck of cards,
// which moves one bit from the column number to the row number.
template <bool Whole, class T>
HWY_INLINE void transpose_square(const T* from, Index from_stride, T* to, Index to_stride, Extent extent) {
  const hn::Rebind<T, D> d;
  hn::Vec<decltype(d)> lines[kLanes];
  RETROGRAD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    lines[i] = Whole ? hn::LoadU(d, from + i * from_stride)
                     : hn::LoadN(d, from + std::min<Index>(i, extent.columns - 1) * from_stride, extent.rows);
  }
  RETROGRAD_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    hn::Vec<decltype(d)> shuffled[kLanes];
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      shuffled[2 * i] = hn::InterleaveWholeLower(d, lines[i], lines[i + kLanes / 2]);
      shuffled[2 * i + 1] = hn::InterleaveWholeUpper(d, lines[i], lines[i + kLanes / 2]);
    }
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes; ++i) lines[i] = shuffled[i];
  }
  RETROGRAD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (Whole) {
      hn::StoreU(lines[i], d, to + i * to_stride);
    } else if (i < extent.rows) {
      hn::StoreN(lines[i], d, to + i * to_stride, extent.columns);
    }
  }
}

// The source's rows are adjacent, and the target's columns.
template <class T>
void transpose(const T* from, Index from_stride, T* to, Index to_stride, Extent extent) {
  for (Index column = 0; column < extent.columns; column += kLanes) {
    for (Index row = 0; row < extent.rows; row += kLanes) {
      const Extent square{std::min<Index>(kLanes, extent.rows - row),
                          std::min<Index>(kLanes, extent.columns - column)};
      const T* source = from + column * from_stride + row;
      T* target = to + row * to_stride + column;
      if (square.rows == kLanes && square.columns == kLanes) {
        transpose_square<true>(source, from_stride, target, to_stride, square);
      } else {
        transpose_square<false>(source, from_stride, target, to_stride, square);
      }
    }
  }
}

template <class T>
HWY_INLINE void copy_row(const T* from, Index from_stride, T* to, Index to_stride, Index count) {
  const hn::ScalableTag<T> d;
  constexpr Index kStep = hn::MaxLanes(d);
  Index i = 0;
  if (to_stride == 1 && from_stride == 1) {
    for (; i + kStep <= count; i += kStep) hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    if (i < count) hn::StoreN(hn::LoadN(d, from + i, count - i), d, to + i, count - i);
  } else if (to_stride == 1 && from_stride == 0) {
    const auto value = hn::Set(d, *from);
    for (; i + kStep <= count; i += kStep) hn::StoreU(value, d, to + i);
    if (i < count) hn::StoreN(value, d, to + i, count - i);
  } else {
    for (; i < count; ++i) hwy::CopyBytes<sizeof(T)>(from + i * from_stride, to + i * to_stride);
  }
}

template <class T>
void copy(Block from, Block to, Extent extent) {
  if (extent.columns == 1 || (extent.rows > 1 && std::abs(to.row_stride) < std::abs(to.column_stride))) {
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
    std::swap(extent.rows, extent.columns);
  }
  const auto* source = reinterpret_cast<const T*>(from.data);
  auto* target = reinterpret_cast<T*>(to.data);
  if (extent.rows > 1 && from.row_stride == 1 && std::abs(from.column_stride) > 1 && to.column_stride == 1) {
    return transpose(source, from.column_stride, target, to.row_stride, extent);
  }
  for (Index row = 0; row < extent.rows; ++row) {
    copy_row(source + row * from.row_stride, from.column_stride, target + row * to.row_stride,
             to.column_stride, extent.columns);
  }
}

}  // namespace

void copy_elements(const Block& from, const Block& to, Extent extent, DType dtype) {
  (dtype == DType::float32 ? copy<std::uint32_t> : copy<std::uint16_t>)(from, to, extent);
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

void copy_block(const Block& from, const Block& to, Extent extent, DType dtype) {
  RETROGRAD_FOR_ISA(active_isa(), copy_elements)(from, to, extent, dtype);
}

}  // namespace retrograd::cpu
#endif
