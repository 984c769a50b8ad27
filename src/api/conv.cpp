#include "retrograd/conv.h"

#include "api/trace.h"
#include "problem/conv.h"
#include "reference/reference.h"

namespace retrograd {

Shape conv_output_shape(const Shape& input_shape, const Shape& filter_shape, const ConvOptions& options) {
  return validate_conv(DType::float32, input_shape, filter_shape, options).output_shape();
}

void conv_input_grad(const ConstView& dy, const ConstView& filter, const View& dx, const ConvOptions& options,
                     const ConvRunOptions& run_options) {
  const ConvFilter weights{filter, options.dy_scale};
  const ConvProblem problem = validate_conv(weights, dx.shape(), options);
  const ConvOperands operands{dy, dx, run_options.add, run_options.gate};
  validate_operands(problem, operands, &weights);
  traced(
      "conv_input_grad", [&] { reference::ConvPlan(problem, weights).run(operands, run_options.executor); },
      [&] { return to_string(problem); });
}

struct ConvInputGrad::State {
  ConvProblem problem;
  reference::ConvPlan plan;
};

ConvInputGrad::ConvInputGrad(const ConstView& filter, const Shape& input_shape, const ConvOptions& options,
                             Executor* /*executor*/) {
  const ConvFilter weights{filter, options.dy_scale};
  const ConvProblem problem = validate_conv(weights, input_shape, options);
  state_ = std::make_shared<const State>(State{problem, {problem, weights}});
}

void ConvInputGrad::run(const ConstView& dy, const View& dx, const ConvRunOptions& options) const {
  const ConvOperands operands{dy, dx, options.add, options.gate};
  validate_operands(state_->problem, operands);
  traced(
      "conv_input_grad", [&] { state_->plan.run(operands, options.executor); }, [&] { return describe(); });
}

Shape ConvInputGrad::input_shape() const { return state_->problem.input_shape(); }
Shape ConvInputGrad::output_shape() const { return state_->problem.output_shape(); }
std::string ConvInputGrad::describe() const { return to_string(state_->problem); }

}  // namespace retrograd
