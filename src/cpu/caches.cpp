#include "cpu/caches.h"

#include <unistd.h>

#include <algorithm>

namespace retrograd::cpu {

Caches Caches::of_this_cpu() {
  constexpr Index kKiB = 1024;
  static const Index bytes = [] {
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (const Index size = sysconf(_SC_LEVEL2_CACHE_SIZE); size > 0) return size;
#endif
    return 1024 * kKiB;
  }();
  return {std::clamp(bytes, 512 * kKiB, 2048 * kKiB) / Index{sizeof(float)}};
}

}  // namespace retrograd::cpu
