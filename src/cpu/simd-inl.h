// The vector vocabulary of every kernel: float32 lanes, loaded from and stored to any fast element type.
// Like each -inl.h file, this is compiled once per instruction set.
#if defined(RETROGRAD_CPU_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RETROGRAD_CPU_SIMD_INL_H
#undef RETROGRAD_CPU_SIMD_INL_H
#else
#define RETROGRAD_CPU_SIMD_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/index.h"
#include "cpu/targets.h"
// After targets.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using Words = hn::RebindToUnsigned<D>;
using Shorts = hn::Rebind<std::uint16_t, D>;

inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(D()));
inline constexpr int kRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 16 : 32;

// How the 16-bit types lie in memory.
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};

HWY_INLINE V zero() { return hn::Zero(D()); }
HWY_INLINE V broadcast(float value) { return hn::Set(D(), value); }

// Makes the compiler hold `value` in a register here, and forget where it came from.
HWY_INLINE void pin([[maybe_unused]] V& value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(value.raw));
#endif
}

// sum += a * b. With 16 registers a tile has none to spare, and GCC, free to pick another form of the
// instruction, moves the sums from register to register until it spills them.
HWY_INLINE void add_product(V a, V b, V& sum) {
#if HWY_TARGET == HWY_AVX2
  auto raw = sum.raw;
  asm("vfmadd231ps %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
  sum = V{raw};
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

namespace detail {

// Where the CPU has no instruction for float16, Highway's stand-in mishandles infinity and NaN.
inline constexpr bool kConvertsFloat16 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

HWY_INLINE hn::Vec<Words> word(std::uint32_t value) { return hn::Set(Words(), value); }

template <class T>
HWY_INLINE V widen(hn::Vec<Shorts> shorts) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return hn::BitCast(D(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), shorts)));
  } else if constexpr (kConvertsFloat16) {
    return hn::PromoteTo(D(), hn::BitCast(hn::Rebind<hwy::float16_t, D>(), shorts));
  } else {
    const auto bits = hn::PromoteTo(Words(), shorts);
    const auto size = hn::And(bits, word(0x7FFF));
    const V whole = hn::ConvertTo(D(), hn::BitCast(hn::RebindToSigned<D>(), size));
    const auto subnormal = hn::BitCast(Words(), hn::Mul(whole, broadcast(0x1p-24F)));
    const auto rebias = hn::IfThenElse(hn::Lt(size, word(0x7C00)), word(112 << 23), word(224 << 23));
    const auto wide =
        hn::IfThenElse(hn::Lt(size, word(0x400)), subnormal, hn::Add(hn::ShiftLeft<13>(size), rebias));
    return hn::BitCast(D(), hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, size))));
  }
}

// Drops the low `Bits` bits, to nearest with ties to even.
template <int Bits>
HWY_INLINE hn::Vec<Words> round_off(hn::Vec<Words> bits) {
  const auto odd = hn::And(hn::ShiftRight<Bits>(bits), word(1));
  return hn::ShiftRight<Bits>(hn::Add(hn::Add(bits, word((1 << (Bits - 1)) - 1)), odd));
}

template <class T>
HWY_INLINE hn::Vec<Shorts> narrow(V value) {
  const auto bits = hn::BitCast(Words(), value);
  const auto is_nan = hn::RebindMask(Words(), hn::IsNaN(value));
  if constexpr (std::is_same_v<T, BFloat16>) {
    // The CPUs' own instruction for this flushes subnormals.
    return hn::TruncateTo(Shorts(), hn::IfThenElse(is_nan, word(0x7FC0), round_off<16>(bits)));
  } else if constexpr (kConvertsFloat16) {
    return hn::BitCast(Shorts(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), value));
  } else {
    const auto size = hn::And(bits, word(0x7FFFFFFF));
    // Adding one half leaves a subnormal's bits, rounded, at the bottom of the fraction.
    const auto subnormal =
        hn::Sub(hn::BitCast(Words(), hn::Add(hn::Abs(value), broadcast(0.5F))), word(126 << 23));
    const auto normal = hn::Min(round_off<13>(hn::Sub(size, word(112 << 23))), word(0x7C00));
    const auto finite = hn::IfThenElse(hn::Lt(size, word(113 << 23)), subnormal, normal);
    const auto sign = hn::ShiftRight<16>(hn::Xor(bits, size));
    return hn::TruncateTo(Shorts(), hn::Or(sign, hn::IfThenElse(is_nan, word(0x7E00), finite)));
  }
}

}  // namespace detail

// T is float, Float16 or BFloat16. No pointer needs more than its element's alignment.
template <class T>
HWY_INLINE V load(const T* from) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(D(), from);
  } else {
    return detail::widen<T>(hn::LoadU(Shorts(), reinterpret_cast<const std::uint16_t*>(from)));
  }
}

template <class T>
HWY_INLINE void store(V value, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreU(value, D(), to);
  } else {
    hn::StoreU(detail::narrow<T>(value), Shorts(), reinterpret_cast<std::uint16_t*>(to));
  }
}

// These touch only the first `count` elements, from 0 to kLanes. The other lanes load as 0.
template <class T>
HWY_INLINE V load(const T* from, Index count) {
  const auto lanes = static_cast<std::size_t>(count);
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadN(D(), from, lanes);
  } else {
    return detail::widen<T>(hn::LoadN(Shorts(), reinterpret_cast<const std::uint16_t*>(from), lanes));
  }
}

template <class T>
HWY_INLINE void store(V value, T* to, Index count) {
  const auto lanes = static_cast<std::size_t>(count);
  if constexpr (std::is_same_v<T, float>) {
    hn::StoreN(value, D(), to, lanes);
  } else {
    hn::StoreN(detail::narrow<T>(value), Shorts(), reinterpret_cast<std::uint16_t*>(to), lanes);
  }
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
