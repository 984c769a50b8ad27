// Where threads come from. Two pools that spin on the same cores lose more than a kernel can win, so a
// program that has a pool of its own lends it to a call. The results never depend on the thread count.
#pragma once

#include <functional>

#include "retrograd/export.h"

namespace retrograd {

class RETROGRAD_API Executor {
 public:
  virtual ~Executor();

  /// How many workers can run at once. A call sets aside this many scratch blocks before it starts.
  [[nodiscard]] virtual int num_threads() const = 0;

  /// Calls `worker(i)` once for each i in [0, count), on any threads and in any order, and returns when all
  /// have returned. `count` is at most num_threads(). Workers never throw and never wait for one another.
  virtual void parallel_for(int count, const std::function<void(int)>& worker) = 0;
};

/// Sets the thread count, from 1 to 1024, of the default executor for the whole process.
RETROGRAD_API void set_num_threads(int count);

/// The default executor's thread count: the value last set, else OMP_NUM_THREADS, else the cores that the
/// affinity mask and the CPU quota allow. A forked child starts at 1, and has our threads, not OpenMP's.
RETROGRAD_API int get_num_threads();

}  // namespace retrograd
