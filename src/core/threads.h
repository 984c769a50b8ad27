// The default executor: OpenMP, so that it shares one pool with whatever else in the process uses OpenMP.
#pragma once

#include "retrograd/executor.h"

namespace retrograd {

inline constexpr int kMaxThreads = 1024;

Executor& default_executor();

}  // namespace retrograd
