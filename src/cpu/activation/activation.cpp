#include "cpu/activation/activation.h"

#include "cpu/activation/kernel.h"
#include "cpu/tiles/elementwise.h"

namespace retrograd::cpu {
namespace {

constexpr double kNanosecondsPerElement = 0.5;
constexpr Index kTileElements = 8192;

}  // namespace

void activation_grad(const ActivationProblem& problem, Executor* executor) {
  ActivationKernel* const kernel = activation_kernel(active_isa());
  run_elementwise(problem, kTileElements, kNanosecondsPerElement, executor,
                  [&](const ElementwiseTile& tile) { kernel(tile, problem.dx.dtype(), problem.activation); });
}

}  // namespace retrograd::cpu
