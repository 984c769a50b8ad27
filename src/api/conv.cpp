#include "retrograd/conv.h"

#include "api/trace.h"
#include "gpu/gpu.h"
#include "problem/conv.h"
#include "reference/reference.h"
#include "retrograd/error.h"

namespace retrograd {

Shape conv_output_shape(const Shape& input_shape, const Shape& filter_shape, const ConvOptions& options) {
  return validate_conv(DType::float32, input_shape, filter_shape, options).output_shape();
}

void conv_input_grad(const ConstView& dy, const ConstView& filter, const View& dx, const ConvOptions& options,
                     const ConvRunOptions& run_options) {
  const ConvFilter weights{filter, options.dy_scale};
  const ConvProblem problem = validate_conv(weights, dx.shape(), options, run_options.device != nullptr);
  const ConvOperands operands{dy, dx, run_options.add, run_options.gate};
  validate_operands(problem, operands, &weights);
  if (problem.on_device) return gpu::conv_input_grad(problem, weights, operands, *run_options.device);
  traced(
      "conv_input_grad", [&] { reference::ConvPlan(problem, weights).run(operands, run_options.executor); },
      [&] { return to_string(problem); });
}

struct ConvInputGrad::State {
  ConvProblem problem;
  // One of the two.
  std::optional<reference::ConvPlan> plan;
  std::optional<gpu::ConvPlan> gpu_plan = {};
};

ConvInputGrad::ConvInputGrad(const ConstView& filter, const Shape& input_shape, const ConvOptions& options,
                             Executor* /*executor*/) {
  const ConvFilter weights{filter, options.dy_scale};
  const ConvProblem problem = validate_conv(weights, input_shape, options);
  state_ = std::make_shared<const State>(State{problem, reference::ConvPlan(problem, weights)});
}

ConvInputGrad::ConvInputGrad(const ConstView& filter, const Shape& input_shape, const ConvOptions& options,
                             const Device& device) {
  const ConvFilter weights{filter, options.dy_scale};
  const ConvProblem problem = validate_conv(weights, input_shape, options, true);
  state_ = std::make_shared<const State>(State{problem, {}, gpu::ConvPlan(problem, weights, device)});
}

void ConvInputGrad::run(const ConstView& dy, const View& dx, const ConvRunOptions& options) const {
  const ConvOperands operands{dy, dx, options.add, options.gate};
  validate_operands(state_->problem, operands);
  if (state_->gpu_plan) return state_->gpu_plan->run(operands, options.device);
  if (options.device != nullptr) {
    throw InvalidArgument("conv_input_grad: a device is given, but the plan was made for the CPU");
  }
  traced(
      "conv_input_grad", [&] { state_->plan->run(operands, options.executor); }, [&] { return describe(); });
}

Shape ConvInputGrad::input_shape() const { return state_->problem.input_shape(); }
Shape ConvInputGrad::output_shape() const { return state_->problem.output_shape(); }
std::string ConvInputGrad::describe() const {
  if (state_->gpu_plan) return state_->gpu_plan->describe();
  return to_string(state_->problem);
}

}  // namespace retrograd
