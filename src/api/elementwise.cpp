// The operators that need no plan.
#include "api/trace.h"
#include "core/text.h"
#include "reference/reference.h"

namespace retrograd {

void relu_grad(const ConstView& dy, const ConstView& x, const View& dx, const ReluOptions& options) {
  const ReluProblem problem = validate_relu(dy, x, dx, options);
  traced(
      "relu_grad", [&] { reference::relu_grad(problem, options.executor); },
      [&] { return concat(dy.dtype(), ", ", dy.shape()); });
}

void batch_norm_grad(const ConstView& dy, const ConstView& x, const BatchNormParameters& parameters,
                     const BatchNormGradients& gradients, const BatchNormOptions& options) {
  const BatchNormProblem problem = validate_batch_norm(dy, x, parameters, gradients, options);
  traced(
      "batch_norm_grad", [&] { reference::batch_norm_grad(problem, options.executor); },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), ", parameters ", parameters.mean.shape()); });
}

void resample_grad(const ConstView& dy, const View& dx, const ResampleOptions& options) {
  traced(
      "resample_grad",
      [&] { reference::resample_grad(validate_resample(dy, dx, options), options.executor); },
      [&] { return concat(dy.dtype(), ", ", dy.shape(), " to ", dx.shape()); });
}

}  // namespace retrograd
