// The max pooling gradient in float32, float16 and bfloat16.
#pragma once

#include "problem/pool.h"

namespace retrograd::cpu {

// dy is not empty, and a window has at most pool::kMostTaps.
void max_pool_grad(const MaxPoolProblem& problem, Executor* executor);

}  // namespace retrograd::cpu
