// A strip of pixels by one vector of channels: its places in memory, and its sums.
#if defined(RETROGRAD_CPU_CONV_PLACES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RETROGRAD_CPU_CONV_PLACES_INL_H
#undef RETROGRAD_CPU_CONV_PLACES_INL_H
#else
#define RETROGRAD_CPU_CONV_PLACES_INL_H
#endif

#include <cstdint>

#include "core/buffer.h"
#include "cpu/prefetch.h"
#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {

HWY_INLINE std::uintptr_t address(const void* data) { return reinterpret_cast<std::uintptr_t>(data); }

// Visits `Count` places, `step` apart. Left to itself, the compiler keeps every multiple of the step on the
// stack.
template <int Count, class Visit>
HWY_INLINE void for_each_place(std::uintptr_t place, std::uintptr_t step, const Visit& visit) {
  RETROGRAD_UNROLL
  for (int i = 0; i < Count; ++i) {
    if (i > 0 && i % 3 == 0) {
      place += 3 * step;
      asm("" : "+r"(place));
    }
    asm("" : "+r"(step));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!visit(i, reinterpret_cast<float*>(place + i % 3 * step))) return;
  }
}

template <int Count>
HWY_INLINE void prefetch_places(std::uintptr_t place, std::uintptr_t step) {
  for_each_place<Count>(place, step, [](int /*i*/, const float* line) HWY_ATTR {
    prefetch_to_level2(address(line));
    return true;
  });
}

// Source j of a row feeds every sum that it reaches.
template <int Taps, int Pixels>
HWY_INLINE void add_source(V value, Index j, const V (&weights)[Taps], V (&sums)[Pixels]) {
  pin(value);  // Or it would be loaded again for each tap.
  RETROGRAD_UNROLL
  for (int t = Taps - 1; t >= 0; --t) {
    if (j - t >= 0 && j - t < Pixels) add_product(value, weights[t], sums[j - t]);
  }
}

// Moves each sum to the lane below, round and round within its group. That takes far fewer shuffles than
// moving the sources would.
template <int Pixels>
HWY_INLINE void turn(Index group_channels, V (&sums)[Pixels]) {
  const auto lanes = hn::Iota(Words(), 0);
  const auto within = hn::Set(Words(), static_cast<std::uint32_t>(group_channels - 1));
  const auto above = hn::IndicesFromVec(D(), hn::BitwiseIfThenElse(within, hn::Iota(Words(), 1), lanes));
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) sums[p] = hn::TableLookupLanes(sums[p], above);
}

// Stores at most `pixels` sums.
template <class T, int Pixels, class... Lanes>
HWY_INLINE void store_places(const V (&sums)[Pixels], Index pixels, std::uintptr_t to, std::uintptr_t step,
                             Lanes... lanes) {
  for_each_place<Pixels>(to, step, [&](int p, void* sum) HWY_ATTR {
    store(sums[p], static_cast<T*>(sum), lanes...);
    return p + 1 != pixels;
  });
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
