// Hardware prefetchers stop at each page and follow stores poorly. Worse, stores to a tensor that alternate
// with stores to L1 wait for their lines one at a time. So kernels ask for the lines that come next.
#pragma once

#include <cstdint>

#include "core/index.h"

namespace retrograd::cpu {

// Covers the latency of memory, and leaves most of L1 free.
inline constexpr Index kPrefetchBytes = 2048;

// How many bytes further a walk along rows will be after about kPrefetchBytes. What lies between short rows
// may be another thread's, so it is stepped over.
template <class T>
constexpr Index prefetch_distance(Index columns, Index stride) {
  constexpr Index kSize = sizeof(T);
  if (columns == stride || columns * kSize > 4 * kPrefetchBytes) return kPrefetchBytes;
  return ceil_div(kPrefetchBytes, columns * kSize) * stride * kSize;
}

// Only a hint, so the address may lie outside any buffer. Out of line, GCC drops the call as idle.
[[gnu::always_inline]] inline void prefetch(const void* from, Index bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(from) + static_cast<std::uintptr_t>(bytes);
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// The same, but only as far as the second-level cache. Without the empty statement, GCC finds that a caller
// has no effect, and drops the call.
[[gnu::always_inline]] inline void prefetch_to_level2(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  asm volatile("");
}

}  // namespace retrograd::cpu
