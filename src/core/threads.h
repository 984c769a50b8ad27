// The default executor: OpenMP, so that it shares one pool with whatever else in the process uses OpenMP.
// In a forked child it is the SleepingPool.
#pragma once

#include "retrograd/executor.h"

namespace retrograd {

inline constexpr int kMaxThreads = 1024;

Executor& default_executor();

}  // namespace retrograd
