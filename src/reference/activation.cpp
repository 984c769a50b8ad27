#include <cmath>
#include <numbers>

#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gradient(const Activation& activation, double x, double dy) {
  using Kind = Activation::Kind;
  constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  switch (activation.kind) {
    case Kind::clip:
      return x <= activation.lower || x >= activation.upper ? 0 : dy;
    case Kind::leaky_relu:
      return x <= 0 ? dy * activation.slope : dy;
    case Kind::silu:
      return dy * sigmoid(x) * (1 + x * sigmoid(-x));
    case Kind::gelu:
      return dy * (std::erfc(-x / std::numbers::sqrt2) + x * kRootTwoOverPi * std::exp(-x * x / 2)) / 2;
    case Kind::gelu_tanh: {
      const double u = 2 * kRootTwoOverPi * x * (1 + kCubic * x * x);
      return dy * sigmoid(u) * (1 + x * sigmoid(-u) * 2 * kRootTwoOverPi * (1 + 3 * kCubic * x * x));
    }
    case Kind::sigmoid:
      return dy * sigmoid(x) * sigmoid(-x);
    case Kind::hard_swish:
      return dy * (x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5);
    default:
      return dy * (std::abs(x) < 3 ? 1.0 / 6 : 0);
  }
}

}  // namespace

void activation_grad(const ActivationProblem& problem, Executor* executor) {
  const Index count = element_count(problem.dx.shape());
  Team(executor, 40.0 * static_cast<double>(count)).run_ranges(count, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const auto at = [i](const auto& view) { return offset_of(i, view.shape(), view.strides()); };
      const double x = load_element(problem.x, at(problem.x));
      const double dy = load_element(problem.dy, at(problem.dy));
      store_element(problem.dx, at(problem.dx), gradient(problem.activation, x, dy));
    }
  });
}

}  // namespace retrograd::reference
