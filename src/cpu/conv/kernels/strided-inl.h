// Moving vectors between layouts, for the loader and the epilogue.
#if defined(RETROGRAD_CPU_CONV_STRIDED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RETROGRAD_CPU_CONV_STRIDED_INL_H
#undef RETROGRAD_CPU_CONV_STRIDED_INL_H
#else
#define RETROGRAD_CPU_CONV_STRIDED_INL_H
#endif

#include <cstddef>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {

// `count` elements, `stride` bytes apart.
template <class T>
HWY_NOINLINE V load_apart(const std::byte* from, Index stride, Index count) {
  if (stride == 0) return hn::BroadcastLane<0>(load(reinterpret_cast<const T*>(from), 1));
  T values[kLanes] = {};
  for (Index i = 0; i < count; ++i) values[i] = *reinterpret_cast<const T*>(from + i * stride);
  return load(values);
}

template <class T>
HWY_NOINLINE void store_apart(V value, std::byte* to, Index stride, Index count) {
  T values[kLanes];
  store(value, values);
  for (Index i = 0; i < count; ++i) *reinterpret_cast<T*>(to + i * stride) = values[i];
}

// `Dense` promises neighbouring elements.
template <class T, bool Dense>
HWY_INLINE V load_lanes(const std::byte* from, Index stride, Index count) {
  if (!Dense && stride != sizeof(T)) return load_apart<T>(from, stride, count);
  const T* const elements = reinterpret_cast<const T*>(from);
  return count == kLanes ? load(elements) : load(elements, count);
}

template <class T, bool Dense>
HWY_INLINE void store_lanes(V value, std::byte* to, Index stride, Index count) {
  if (!Dense && stride != sizeof(T)) return store_apart<T>(value, to, stride, count);
  T* const elements = reinterpret_cast<T*>(to);
  return count == kLanes ? store(value, elements) : store(value, elements, count);
}

HWY_INLINE void transpose(V (&x)[kLanes]) {
  constexpr int kHalf = kLanes / 2;
  // Each round of interleaving moves one bit from the lane's number to the vector's. Across the two halves of
  // an AVX2 vector that takes twice the instructions, so there the halves are exchanged first.
  constexpr bool kByHalves = kLanes == 8;
  constexpr int kSquare = kByHalves ? kHalf : kLanes;
  if constexpr (kByHalves) {
    RETROGRAD_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const V lower = hn::ConcatLowerLower(D(), x[i + kHalf], x[i]);
      x[i + kHalf] = hn::ConcatUpperUpper(D(), x[i + kHalf], x[i]);
      x[i] = lower;
    }
  }
  RETROGRAD_UNROLL
  for (int round = 0; round < (kSquare == 4 ? 2 : 4); ++round) {
    V next[kLanes];
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes; i += 2) {
      const int from = i / kSquare * kSquare + i % kSquare / 2;
      const V a = x[from];
      const V b = x[from + kSquare / 2];
      next[i] = kByHalves ? hn::InterleaveLower(D(), a, b) : hn::InterleaveWholeLower(D(), a, b);
      next[i + 1] = kByHalves ? hn::InterleaveUpper(D(), a, b) : hn::InterleaveWholeUpper(D(), a, b);
    }
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes; ++i) x[i] = next[i];
  }
}

// Stores lane i of vector c at to[i * Count + c]. Count is 3 or a power of 2.
template <Index Count>
HWY_INLINE void store_interleaved(V (&x)[Count], float* to) {
  if constexpr (Count == 3) {
    hn::StoreInterleaved3(x[0], x[1], x[2], D(), to);
  } else {
    RETROGRAD_UNROLL
    for (Index run = 1; run < Count; run *= 2) {
      V next[Count];
      RETROGRAD_UNROLL
      for (Index i = 0; i < Count / 2; ++i) {
        next[2 * i] = hn::InterleaveWholeLower(D(), x[i], x[i + Count / 2]);
        next[2 * i + 1] = hn::InterleaveWholeUpper(D(), x[i], x[i + Count / 2]);
      }
      RETROGRAD_UNROLL
      for (Index i = 0; i < Count; ++i) x[i] = next[i];
    }
    RETROGRAD_UNROLL
    for (Index i = 0; i < Count; ++i) store(x[i], to + i * kLanes);
  }
}

// Its inverse.
template <Index Count>
HWY_INLINE void load_interleaved(const float* from, V (&x)[Count]) {
  if constexpr (Count == 3) {
    hn::LoadInterleaved3(D(), from, x[0], x[1], x[2]);
  } else {
    RETROGRAD_UNROLL
    for (Index i = 0; i < Count; ++i) x[i] = load(from + i * kLanes);
    RETROGRAD_UNROLL
    for (Index run = 1; run < Count; run *= 2) {
      V next[Count];
      RETROGRAD_UNROLL
      for (Index i = 0; i < Count / 2; ++i) {
        next[i] = hn::ConcatEven(D(), x[2 * i + 1], x[2 * i]);
        next[i + Count / 2] = hn::ConcatOdd(D(), x[2 * i + 1], x[2 * i]);
      }
      RETROGRAD_UNROLL
      for (Index i = 0; i < Count; ++i) x[i] = next[i];
    }
  }
}

// Transposes the square of vectors that starts at `from` into `to`. Past `rows`, `from` counts as zeros.
template <class T>
HWY_INLINE void load_transposed(const std::byte* from, Index stride, Index rows, Index count,
                                V (&to)[kLanes]) {
  if (rows == kLanes && count == kLanes) {
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes; ++i, from += stride) to[i] = load(reinterpret_cast<const T*>(from));
  } else {
    RETROGRAD_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      to[i] = i < rows ? load_lanes<T, true>(from + i * stride, 0, count) : zero();
    }
  }
  transpose(to);
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
