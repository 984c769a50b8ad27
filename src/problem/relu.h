// A ReLU gradient, checked once.
#pragma once

#include "retrograd/relu.h"

namespace retrograd {

struct ReluProblem {
  ConstView dy;
  ConstView x;
  View dx;
  ReluNan nan;
};

ReluProblem validate_relu(const ConstView& dy, const ConstView& x, const View& dx,
                          const ReluOptions& options);

}  // namespace retrograd
