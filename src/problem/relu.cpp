#include "problem/relu.h"

#include "core/checker.h"

namespace retrograd {

ReluProblem validate_relu(const ConstView& dy, const ConstView& x, const View& dx,
                          const ReluOptions& options) {
  const Checker check("relu_grad", options.device != nullptr);
  const Argument incoming("dy", dy);
  const Argument input("x", x);
  const Argument outgoing("dx (out)", dx);
  check.view(incoming);
  check.like(input, incoming);
  check.like(outgoing, incoming);
  check.known("nan", options.nan, ReluNan::pass);
  check.output(outgoing, {}, {incoming, input});
  return {.dy = dy, .x = x, .dx = dx, .nan = options.nan};
}

}  // namespace retrograd
