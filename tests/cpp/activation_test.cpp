#include <cmath>

#include "reference/reference.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

Activation any_activation(Random& random) {
#define RETROGRAD_CURVE(name, NAME) Activation::name(),
  return random.pick({Activation::relu(), Activation::clip(-1, 0.5), Activation::leaky_relu(0.1),
                      RETROGRAD_FOR_EACH_CURVE(RETROGRAD_CURVE)});
#undef RETROGRAD_CURVE
}

TEST(Activation, MatchesTheReferenceOnAnyStrides) {
  for_each_round(200, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const Shape shape = any_shape(random, 2000);
    const Activation activation = any_activation(random);
    Tensor dy(dtype, shape, any_input_arrangement(random), random);
    Tensor x(dtype, shape, any_input_arrangement(random), random);
    const Tensor expected(dtype, shape, any_output_arrangement(random), random);
    SCOPED_TRACE(testing::Message() << to_string(activation.kind) << ", dy " << dy << ", x " << x);
    dy.fill_integers(random, 2);
    x.fill_with([&](Index) {
      return random.chance(0.1) ? random.pick<double>({0, -3, 3, -1, 0.5, -100, 6e4, NAN})
                                : 3 * random.normal();
    });
    reference::activation_grad(validate_activation(dy, x, expected, activation), nullptr);
    const std::vector<double> values = expected.values();
    const double rounding = dtype == DType::float32 ? 0 : dtype == DType::float16 ? 0x1p-10 : 0x1p-7;
    for_each_isa([&] {
      const Tensor dx = expected.blank();
      ThreadExecutor threads(random.between(1, 3));
      activation_grad(dy, x, dx, activation, &threads);
      EXPECT_TRUE(within(dx, expected, [&](Index i) { return 3e-6 + rounding * std::abs(values[i]); }));
    });
  });
}

TEST(Activation, WorksInPlace) {
  Tensor dy(DType::float32, {3});
  Tensor x(DType::float32, {3});
  dy.assign({2, 4, 6});
  x.assign({-1, 0, 1});
  activation_grad(dy, x, dy, Activation::leaky_relu(0.5));
  EXPECT_EQ(dy.values(), (std::vector<double>{1, 2, 6}));
}

}  // namespace
}  // namespace retrograd::test
