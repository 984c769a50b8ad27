#include "operators.h"

#include <array>

#include "core/element.h"
#include "retrograd/retrograd.h"

namespace retrograd::test {
namespace {

constexpr Index kConstants = 4096;
using Constants = std::array<double, kConstants>;

// From 1 to 3, in memory that is never freed.
ConstView constants(DType dtype, const Shape& shape) {
  static const auto kByType = [] {
    std::array<Constants, 4> by_type{};
    for (std::size_t type = 0; type < by_type.size(); ++type) {
      Random random;
      for (Index i = 0; i < kConstants; ++i) {
        store_element(&by_type[type], static_cast<DType>(type), i, static_cast<double>(random.between(1, 3)));
      }
    }
    return by_type;
  }();
  return {&kByType[static_cast<std::size_t>(dtype)], dtype, shape};
}

template <Index Taps, Index Stride, Index Groups, ConvAlgorithm Algorithm = ConvAlgorithm::direct>
void conv(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor) {
  conv_input_grad(
      dy, constants(dy.dtype(), {dy.shape()[1], dx.shape()[1] / Groups, Taps, Taps}), dx,
      {.stride = {Stride, Stride}, .padding = Padding::same(), .groups = Groups, .algorithm = Algorithm},
      {.add = x, .gate = x, .executor = executor});
}

void conv_plan(const ConstView& dy, const ConstView& /*x*/, const View& dx, Executor* executor) {
  const ConvInputGrad plan(constants(dy.dtype(), {dy.shape()[1], dx.shape()[1], 1, 1}), dx.shape(), {},
                           executor);
  plan.run(dy, dx, {.executor = executor});
}

void relu(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor) {
  relu_grad(dy, x, dx, {.executor = executor});
}

void batch_norm(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor) {
  const Shape channels{16};
  const ConstView values = constants(dy.dtype(), channels);
  std::array<double, 16> dscale{};
  batch_norm_grad(dy, x, {values, values, values},
                  {.dx = dx, .dscale = View(dscale.data(), dy.dtype(), channels)}, {.executor = executor});
}

template <ResampleMode Mode>
void resample(const ConstView& dy, const ConstView& /*x*/, const View& dx, Executor* executor) {
  resample_grad(dy, dx, {.mode = Mode, .executor = executor});
}

void activation(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor) {
  activation_grad(dy, x, dx, Activation::leaky_relu(0.25), executor);
}

void max_pool(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor) {
  max_pool_grad(dy, x, dx, {.window = {2, 2}}, executor);
}

void average_pool(const ConstView& dy, const ConstView& /*x*/, const View& dx, Executor* executor) {
  average_pool_grad(dy, dx, {.window = {2, 2}}, executor);
}

}  // namespace

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> kAll{
      {"PointwisePlan", conv_plan},
      {"StridedConv", conv<3, 2, 1>, 1},
      {"Winograd", conv<3, 1, 1, ConvAlgorithm::winograd>},
      {"FewChannels", conv<3, 1, 1>, 2, 16, 3},
      {"Depthwise", conv<3, 1, 16>},
      {"NarrowGroups", conv<3, 1, 4>},
      {"Relu", relu},
      {"BatchNorm", batch_norm},
      {"LinearUpsampling", resample<ResampleMode::linear>, 4},
      {"NearestDownsampling", resample<ResampleMode::nearest>, 1},
      {"Activation", activation},
      {"MaxPool", max_pool, 1},
      {"AveragePool", average_pool, 1},
  };
  return kAll;
}

std::ostream& operator<<(std::ostream& stream, const Operator& op) { return stream << op.name; }

Operands::Operands(const Operator& op, DType dtype, Layout layout, Index batch, Index side)
    : dy(dtype, op.dy_shape(batch, side), layout), x(dtype, op.dx_shape(batch, side), layout), dx(x.blank()) {
  Random random;
  dy.fill_integers(random);
  x.fill_integers(random);
}

}  // namespace retrograd::test
