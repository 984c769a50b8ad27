// A batch normalization gradient, checked once.
#pragma once

#include <optional>

#include "retrograd/batch_norm.h"

namespace retrograd {

// Every view has x's rank: per-channel parameters, dscale and dbias have been given their axes of size 1.
struct BatchNormProblem {
  ConstView dy;
  ConstView x;
  std::optional<ConstView> dy_gate;
  BatchNormParameters parameters;
  BatchNormGradients gradients;
  double epsilon;
};

BatchNormProblem validate_batch_norm(const ConstView& dy, const ConstView& x,
                                     const BatchNormParameters& parameters,
                                     const BatchNormGradients& gradients, const BatchNormOptions& options);

}  // namespace retrograd
