// Activation gradients in float32, float16 and bfloat16.
#pragma once

#include "problem/activation.h"

namespace retrograd::cpu {

// dy is not empty.
void activation_grad(const ActivationProblem& problem, Executor* executor);

}  // namespace retrograd::cpu
