#include "network/cpu/conv.h"

#include <memory>

#include "core/text.h"
#include "cpu/conv/plan/plan.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;

Kernel plan(const Conv& layer, conv::Direction direction, const Shape& x, const Binding& binding) {
  ConvProblem problem =
      validate_conv(DType::float32, with_batch(x, binding.images), layer.filter.shape(), layer.options);
  if (problem.algorithm == ConvAlgorithm::automatic) problem.algorithm = binding.algorithm;
  if (!problem.winograd_applies()) problem.algorithm = ConvAlgorithm::direct;

  const conv::Packer packer =
      binding.filters.packer({binding.node.origin, layer.filter, layer.after.scale},
                             concat(direction == conv::Direction::forward ? "forward " : "backward ",
                                    problem.groups, " ", to_string(cpu::active_isa())));
  const auto plan =
      std::make_shared<const conv::Plan>(problem, direction, packer, binding.executor,
                                         binding.follows_relu ? conv::Zeros::half : conv::Zeros::few);
  return {concat(layer.name(), " ", layer.filter.shape(), " (", plan->describe(), ")"),
          [plan](const Operands& call) { plan->run(call.sources[0], call.epilogue, call.executor); }};
}

}  // namespace

Kernel kernel_of(const Conv& layer, const Binding& binding) {
  Kernel kernel = plan(layer, conv::Direction::forward, binding.input(), binding);
  const std::vector<double> shift = layer.shift();
  kernel.bias.assign(shift.begin(), shift.end());
  return kernel;
}

Kernel kernel_of(const Transposed<Conv>& gradient, const Binding& binding) {
  return plan(gradient.layer, conv::Direction::backward, binding.result(), binding);
}

}  // namespace retrograd::network
