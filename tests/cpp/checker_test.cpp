// The operators' own tests cover each message. These cover the limits, and the kind of error.
#include "core/checker.h"

#include "support/support.h"

namespace retrograd::test {
namespace {

constexpr auto kFloat = DType::float32;
const Checker kCheck("operation");

TEST(Checker, ShapesStopAtTheElementLimitWithoutOverflow) {
  constexpr Index kRoot = Index{1} << 24;
  EXPECT_NO_THROW(kCheck.shape("x", {kRoot, kRoot}));
  for (const Shape& shape : {Shape{kRoot, kRoot + 1}, Shape{kMaxElements, 1 << 16}, Shape{0, INT64_MAX}}) {
    EXPECT_TRUE(refuses([&] { kCheck.shape("x", shape); }, "limit of 2^48")) << concat(shape);
  }
}

TEST(Checker, StridesStopAtTheElementLimitWithoutOverflow) {
  float element = 0;
  const auto with = [&](const Shape& shape, const Strides& strides) {
    return [=, &element] { kCheck.view({"x", ConstView(&element, kFloat, shape, strides)}); };
  };
  EXPECT_NO_THROW(with({2, 2}, {kMaxElements - 1, -1})());
  EXPECT_TRUE(refuses(with({2, 2}, {kMaxElements, -1}), "operation: x has strides"));
  EXPECT_TRUE(refuses(with({(1 << 16) + 1}, {kMaxElements}), "limit of 2^48"));
}

TEST(Checker, AWrongTypeIsItsOwnKindOfError) {
  const Tensor single(kFloat, {2});
  const Tensor half(DType::float16, {2});
  EXPECT_THROW(kCheck.like({"a", half.view()}, {"b", single.view()}), InvalidType);
  EXPECT_THROW(kCheck.view({"a", ConstView(single.view().data(), DType{9}, {2}, Strides{1})}), InvalidType);
}

TEST(Checker, AnAbsentArgumentPasses) {
  const Tensor tensor(kFloat, {2});
  const Argument present("a", tensor.view());
  const Argument absent("b", std::optional<View>());
  EXPECT_NO_THROW(kCheck.like(absent, present));
  EXPECT_NO_THROW(kCheck.output(absent, {present}));
  EXPECT_NO_THROW(kCheck.output(present, {absent}, {absent}));
}

TEST(Checker, InPlaceMeansTheVerySameElements) {
  std::array<float, 5> memory{};
  const Argument output("out", View(&memory[0], {4}));
  const Argument same("same", View(&memory[0], {4}));
  const Argument shifted("shifted", View(&memory[1], {4}));
  EXPECT_NO_THROW(kCheck.output(output, {}, {same}));
  EXPECT_TRUE(refuses([&] { kCheck.output(output, {same}); }, "out overlaps same"));
  EXPECT_TRUE(refuses([&] { kCheck.output(output, {}, {shifted}); }, "the same start and strides"));
}

}  // namespace
}  // namespace retrograd::test
