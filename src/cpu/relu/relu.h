// The ReLU gradient in float32, float16 and bfloat16.
#pragma once

#include "problem/relu.h"

namespace retrograd::cpu {

// dy is not empty.
void relu_grad(const ReluProblem& problem, Executor* executor);

}  // namespace retrograd::cpu
