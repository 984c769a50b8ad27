// The resample gradient in float32, float16 and bfloat16, in one pass over memory.
#pragma once

#include "problem/resample.h"

namespace retrograd::cpu {

// False if thousands of taps on one axis meet in one sum, which float32 would not hold.
bool has_short_sums(const ResampleProblem& problem);

// The sums are short, and dy is not empty.
void resample_grad(const ResampleProblem& problem, Executor* executor);

}  // namespace retrograd::cpu
