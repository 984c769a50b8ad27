#include "problem/activation.h"

#include <array>
#include <cmath>

namespace retrograd {
namespace {

#define RETROGRAD_NAME(name, NAME) #name,
constexpr std::array kNames{"clip", "leaky_relu", RETROGRAD_FOR_EACH_CURVE(RETROGRAD_NAME)};
#undef RETROGRAD_NAME

}  // namespace

Activation validate_activation(const Checker& check, Activation activation, DType dtype) {
  using Kind = Activation::Kind;
  check.known("the activation", activation.kind, static_cast<Kind>(kNames.size() - 1));
  const auto rounded = [dtype](double value) {
    return dtype == DType::float64 ? value : double{static_cast<float>(value)};
  };
  if (activation.kind == Kind::clip) {
    if (!(activation.lower <= activation.upper)) {
      check.fail("lower is ", activation.lower, " and upper is ", activation.upper, ", but must be in order");
    }
    return Activation::clip(rounded(activation.lower), rounded(activation.upper));
  }
  if (activation.kind == Kind::leaky_relu) {
    if (!std::isfinite(rounded(activation.slope))) {
      check.fail("slope is ", activation.slope, ", but must be finite");
    }
    return Activation::leaky_relu(rounded(activation.slope));
  }
  return {.kind = activation.kind};
}

ActivationProblem validate_activation(const ConstView& dy, const ConstView& x, const View& dx,
                                      const Activation& activation) {
  const Checker check("activation_grad");
  const Argument incoming("dy", dy);
  const Argument input("x", x);
  const Argument outgoing("dx (out)", dx);
  check.view(incoming);
  check.like(input, incoming);
  check.like(outgoing, incoming);
  check.output(outgoing, {}, {incoming, input});
  return {.dy = dy, .x = x, .dx = dx, .activation = validate_activation(check, activation, dy.dtype())};
}

const char* to_string(Activation::Kind kind) { return kNames.at(static_cast<std::size_t>(kind)); }

}  // namespace retrograd
