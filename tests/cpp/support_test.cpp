// The other tests are only as good as these checks.
#include "support/support.h"

#include "core/element.h"
#include "core/overlap.h"

namespace retrograd::test {
namespace {

TEST(Support, OutputsHoldWhatWasPutInThem) {
  for_each_round(100, [](Random& random) {
    const Shape shape{random.between(1, 3), random.between(1, 4), random.between(1, 5)};
    Tensor tensor(any_fast_type(random), shape, any_output_arrangement(random), random);
    Tensor packed(DType::float64, shape);
    EXPECT_FALSE(overlaps_itself(tensor));
    EXPECT_TRUE(tensor.untouched());
    for (Tensor* each : {&tensor, &packed}) each->fill_with([](Index i) { return static_cast<double>(i); });
    EXPECT_FALSE(tensor.untouched());
    EXPECT_TRUE(equal(tensor, packed));
    EXPECT_TRUE(identical(tensor.clone(), tensor));
  });
}

TEST(Support, ComparisonsSeeEachKindOfDifference) {
  Tensor a(DType::float32, {2}, Strides{2});
  Tensor b(DType::float32, {2});
  b.assign({0, 100});
  EXPECT_FALSE(near(a, b, 1));
  a.assign({-0.0, 100});
  EXPECT_TRUE(equal(a, b));
  EXPECT_FALSE(identical(a, b));
  a.assign({0.5, 100});
  EXPECT_FALSE(equal(a, b));
  EXPECT_TRUE(near(a, b, 0.01));
  EXPECT_FALSE(near(a, b, 0.001));
  store_element(a.view(), 1, 0);
  EXPECT_FALSE(near(a, b, 0.01));
}

}  // namespace
}  // namespace retrograd::test
