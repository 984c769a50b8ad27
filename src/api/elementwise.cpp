// The operators that need no plan. What the vector kernels do not serve runs on the reference.
#include "api/trace.h"
#include "core/text.h"
#include "cpu/activation/activation.h"
#include "cpu/batch_norm/batch_norm.h"
#include "cpu/pool/kernels.h"
#include "cpu/pool/max_pool.h"
#include "cpu/relu/relu.h"
#include "cpu/resample/resample.h"
#include "gpu/gpu.h"
#include "reference/reference.h"

namespace retrograd {
namespace {

bool suits_vectors(const ConstView& dy) {
  return dy.dtype() != DType::float64 && element_count(dy.shape()) > 0;
}

template <class Validate>
void run_average(const char* operation, const ConstView& dy, const View& dx, Executor* executor,
                 const Validate& validate) {
  traced(
      operation,
      [&] {
        const ResampleProblem problem = validate();
        const bool tuned = suits_vectors(dy) && cpu::has_short_sums(problem);
        (tuned ? cpu::resample_grad : reference::resample_grad)(problem, executor);
      },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), " to ", dx.shape()); });
}

}  // namespace

void relu_grad(const ConstView& dy, const ConstView& x, const View& dx, const ReluOptions& options) {
  const ReluProblem problem = validate_relu(dy, x, dx, options);
  const auto run = suits_vectors(dy) ? cpu::relu_grad : reference::relu_grad;
  traced(
      "relu_grad",
      [&] {
        if (options.device != nullptr) return gpu::relu_grad(problem, *options.device);
        run(problem, options.executor);
      },
      [&] { return concat(dy.dtype(), ", ", dy.shape()); });
}

void batch_norm_grad(const ConstView& dy, const ConstView& x, const BatchNormParameters& parameters,
                     const BatchNormGradients& gradients, const BatchNormOptions& options) {
  const BatchNormProblem problem = validate_batch_norm(dy, x, parameters, gradients, options);
  const auto run = suits_vectors(dy) ? cpu::batch_norm_grad : reference::batch_norm_grad;
  traced(
      "batch_norm_grad",
      [&] {
        if (options.device != nullptr) return gpu::batch_norm_grad(problem, *options.device);
        run(problem, options.executor);
      },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), ", parameters ", parameters.mean.shape()); });
}

void resample_grad(const ConstView& dy, const View& dx, const ResampleOptions& options) {
  traced(
      "resample_grad",
      [&] {
        const ResampleProblem problem = validate_resample(dy, dx, options);
        if (options.device != nullptr) return gpu::resample_grad(problem, *options.device);
        const bool tuned = suits_vectors(dy) && cpu::has_short_sums(problem);
        (tuned ? cpu::resample_grad : reference::resample_grad)(problem, options.executor);
      },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), " to ", dx.shape()); });
}

void activation_grad(const ConstView& dy, const ConstView& x, const View& dx, const Activation& activation,
                     Executor* executor) {
  const ActivationProblem problem = validate_activation(dy, x, dx, activation);
  const auto run = suits_vectors(dy) ? cpu::activation_grad : reference::activation_grad;
  traced(
      "activation_grad", [&] { run(problem, executor); },
      [&] { return concat(to_string(activation.kind), ", ", dy.dtype(), ", ", dy.shape()); });
}

void max_pool_grad(const ConstView& dy, const ConstView& x, const View& dx, const PoolOptions& options,
                   Executor* executor) {
  const MaxPoolProblem problem = validate_max_pool(dy, x, dx, options);
  const bool tuned = suits_vectors(dy) && problem.windows.taps() <= cpu::pool::kMostTaps;
  traced(
      "max_pool_grad", [&] { (tuned ? cpu::max_pool_grad : reference::max_pool_grad)(problem, executor); },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), " to ", dx.shape()); });
}

void average_pool_grad(const ConstView& dy, const View& dx, const PoolOptions& options, Executor* executor) {
  run_average("average_pool_grad", dy, dx, executor, [&] { return validate_average_pool(dy, dx, options); });
}

void adaptive_average_pool_grad(const ConstView& dy, const View& dx, Executor* executor) {
  run_average("adaptive_average_pool_grad", dy, dx, executor,
              [&] { return validate_adaptive_average_pool(dy, dx); });
}

}  // namespace retrograd
