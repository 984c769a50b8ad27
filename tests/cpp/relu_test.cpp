#include <cmath>

#include "reference/reference.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

constexpr auto kFloat = DType::float32;

// What is not a plain number, and the smallest of each type.
double any_special(Random& random) {
  const double size = random.pick<double>({0, INFINITY, NAN, 0x1p-24, 0x1p-133, 0x1p-149, 1, 65504});
  return random.chance(0.5) ? size : -size;
}

void fill_with_specials(Tensor& tensor, Random& random) {
  tensor.fill_with([&](Index) { return random.chance(0.3) ? any_special(random) : random.uniform() - 0.5; });
}

TEST(Relu, SelectsAndDoesNotMultiply) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16, DType::float64}) {
    Tensor dy(dtype, {7});
    Tensor x(dtype, {7});
    Tensor expected(dtype, {7});
    const Tensor dx(dtype, {7});
    x.assign({2, -2, 0, -0.0, NAN, INFINITY, 0x1p-24});
    dy.assign({-0.0, NAN, INFINITY, 4, 5, 6, 7});
    relu_grad(dy, x, dx);
    expected.assign({-0.0, 0, 0, 0, 0, 6, 7});
    EXPECT_TRUE(identical(dx, expected));
    relu_grad(dy, x, dx, {.nan = ReluNan::pass});
    expected.assign({-0.0, 0, 0, 0, 5, 6, 7});
    EXPECT_TRUE(identical(dx, expected));
  }
}

TEST(Relu, MatchesTheReferenceOnAnyStrides) {
  for_each_round(300, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const Shape shape = any_shape(random, random.chance(0.1) ? 70'000 : 3000);
    Tensor dy(dtype, shape, any_input_arrangement(random), random);
    Tensor x(dtype, shape, any_input_arrangement(random), random);
    const Tensor expected(dtype, shape, any_output_arrangement(random), random);
    SCOPED_TRACE(testing::Message() << "dy " << dy << ", x " << x);
    fill_with_specials(dy, random);
    fill_with_specials(x, random);
    ThreadExecutor threads(random.between(1, 7));
    const ReluOptions options{.nan = random.pick({ReluNan::zero, ReluNan::pass}), .executor = &threads};
    reference::relu_grad(validate_relu(dy, x, expected, options), nullptr);
    for_each_isa([&] {
      const Tensor dx = expected.blank();
      relu_grad(dy, x, dx, options);
      EXPECT_TRUE(equal(dx, expected));
    });
  });
}

TEST(Relu, WorksInPlaceOnEitherInput) {
  for_each_round(60, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const Shape shape = any_shape(random, 3000);
    Tensor dy(dtype, shape, any_output_arrangement(random), random);
    Tensor x(dtype, shape, any_output_arrangement(random), random);
    dy.fill_integers(random);
    x.fill_integers(random);
    const Tensor expected(dtype, shape);
    relu_grad(dy, x, expected);
    for_each_isa([&] {
      const Tensor over_dy = dy.clone();
      const Tensor over_x = x.clone();
      relu_grad(over_dy, x, over_dy);
      relu_grad(dy, over_x, over_x);
      EXPECT_TRUE(identical(over_dy, expected));
      EXPECT_TRUE(identical(over_x, expected));
    });
  });
}

TEST(Relu, EmptyTensorsNeedNoMemory) {
  const View empty(nullptr, kFloat, {3, 0, 2});
  EXPECT_NO_THROW(relu_grad(empty, empty, empty));
}

TEST(Relu, BadArgumentsAreNamedAndNothingIsWritten) {
  const Tensor dy(kFloat, {2, 3});
  const Tensor dx(kFloat, {2, 3});
  void* const out = dx.view().data();
  const auto with_x = [&](const ConstView& x) { return [&dy, &dx, x] { relu_grad(dy, x, dx); }; };
  EXPECT_TRUE(refuses(with_x(Tensor(kFloat, {3, 2})), "relu_grad: x is 3x2, but dy is 2x3"));
  EXPECT_TRUE(refuses(with_x(Tensor(DType::float16, {2, 3})), "x is float16, but dy is float32"));
  EXPECT_TRUE(refuses(with_x({nullptr, kFloat, {2, 3}}), "x is 2x3, but its data pointer is null"));
  EXPECT_TRUE(refuses(with_x({out, kFloat, {}}), "x has rank 0"));
  EXPECT_TRUE(refuses(with_x({out, kFloat, {2, -3}, {3, 1}}), "no size may be negative"));
  EXPECT_TRUE(refuses(with_x({out, kFloat, {2, 3}, Strides{1}}), "has the 1 strides (1)"));
  EXPECT_TRUE(refuses(with_x({out, kFloat, {2, 3}, {INT64_MIN, 1}}), "limit of 2^48"));
  EXPECT_TRUE(refuses(with_x({static_cast<char*>(out) + 1, kFloat, {2, 3}}), "not aligned"));
  EXPECT_TRUE(refuses(with_x({out, kFloat, {2, 3}, {1, 2}}), "dx (out) overlaps x"));
  EXPECT_TRUE(refuses([&] { relu_grad(dy, dy, {out, kFloat, {2, 3}, {0, 1}}); }, "overlaps itself"));
  EXPECT_TRUE(refuses([&] { relu_grad(dy, dy, dx, {.nan = ReluNan{2}}); }, "nan has the unknown value 2"));
  EXPECT_TRUE(dx.untouched());
}

}  // namespace
}  // namespace retrograd::test
