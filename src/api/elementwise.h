// The second half of an operator that needs no plan: choosing a back end for a checked problem.
#pragma once

#include "problem/batch_norm.h"
#include "problem/relu.h"
#include "problem/resample.h"

namespace retrograd {

// A null device is the CPU.
void run(const ReluProblem& problem, Executor* executor, const Device* device = nullptr);
void run(const BatchNormProblem& problem, Executor* executor, const Device* device = nullptr);
void run(const ResampleProblem& problem, Executor* executor, const Device* device = nullptr);

}  // namespace retrograd
