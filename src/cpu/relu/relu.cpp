#include "cpu/relu/relu.h"

#include "cpu/relu/kernel.h"
#include "cpu/tiles/elementwise.h"

namespace retrograd::cpu {
namespace {

constexpr double kNanosecondsPerElement = 0.25;
// A few microseconds of work, so that even a small map shares out evenly.
constexpr Index kTileElements = 16384;

}  // namespace

void relu_grad(const ReluProblem& problem, Executor* executor) {
  ReluKernel* const kernel = relu_kernel(active_isa());
  run_elementwise(problem, kTileElements, kNanosecondsPerElement, executor,
                  [&](const ElementwiseTile& tile) { kernel(tile, problem.dx.dtype(), problem.nan); });
}

}  // namespace retrograd::cpu
