#include "network/cpu/conv.h"

#include <memory>
#include <type_traits>

#include "core/text.h"
#include "cpu/conv/plan/plan.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;

// `x` is the input of the convolution, which is the result of a transposed one.
template <class Kind>
Kernel plan(const Kind& layer, conv::Direction direction, const Shape& x, const Binding& binding) {
  constexpr bool kIsTransposed = std::is_same_v<Kind, ConvTranspose>;
  ConvProblem problem =
      validate_conv(DType::float32, with_batch(x, binding.images), layer.filter.shape(), layer.options);
  if (problem.algorithm == ConvAlgorithm::automatic) problem.algorithm = binding.algorithm;
  // Winograd keeps the ties of a max pool only where the network's forward pass is the engine's too.
  if (kIsTransposed || !problem.winograd_applies()) problem.algorithm = ConvAlgorithm::direct;

  const conv::Packer packer = binding.filters.packer(
      {binding.node.origin, layer.filter, layer.after.scale, kIsTransposed ? problem.groups : 0},
      concat(direction == conv::Direction::forward ? "forward " : "backward ", layer.name(), " ",
             problem.groups, " ", to_string(cpu::active_isa())));
  const auto plan =
      std::make_shared<const conv::Plan>(problem, direction, packer, binding.executor,
                                         binding.follows_relu ? conv::Zeros::half : conv::Zeros::few);
  return {concat(layer.name(), " ", layer.filter.shape(), " (", plan->describe(), ")"),
          [plan](const Operands& call) { plan->run(call.sources[0], call.epilogue, call.executor); }};
}

Kernel with_bias(Kernel kernel, const std::vector<double>& shift) {
  kernel.bias.assign(shift.begin(), shift.end());
  return kernel;
}

}  // namespace

Kernel kernel_of(const Conv& layer, const Binding& binding) {
  return with_bias(plan(layer, conv::Direction::forward, binding.input(), binding),
                   shift_of(layer.bias, layer.after));
}

Kernel kernel_of(const Transposed<Conv>& gradient, const Binding& binding) {
  return plan(gradient.layer, conv::Direction::backward, binding.result(), binding);
}

Kernel kernel_of(const ConvTranspose& layer, const Binding& binding) {
  return with_bias(plan(layer, conv::Direction::backward, binding.result(), binding),
                   shift_of(layer.bias, layer.after));
}

Kernel kernel_of(const Transposed<ConvTranspose>& gradient, const Binding& binding) {
  return plan(gradient.layer, conv::Direction::forward, binding.input(), binding);
}

}  // namespace retrograd::network
