// The cost model and the choices that follow from it. No kernel runs here.
#include "cpu/conv/plan/planner.h"

#include "cpu/conv/plan/cost.h"
#include "support/algorithms.h"
#include "support/conv_case.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

namespace conv = cpu::conv;
using conv::Multiplier;

conv::Layer layer_of(const ConvShape& shape) {
  return {validate_conv(DType::float32, shape.input, shape.filter, shape.options), conv::Direction::backward,
          cpu::active_isa()};
}

std::string_view chosen(const ConvShape& shape, const conv::Request& request = {}) {
  return conv::choose(layer_of(shape), request).candidate->name;
}

const ConvOptions kSame{.padding = Padding::same()};
const ConvShape kThreeByThree{{8, 128, 28, 28}, {128, 128, 3, 3}, kSame};
const ConvShape kPointwise{{8, 256, 14, 14}, {512, 256, 1, 1}, {}};

TEST(CostModel, ADenseTileRunsAtThePeak) { EXPECT_EQ(conv::cycles_of({Multiplier::tile, 1000}), 500); }

TEST(CostModel, ProductsHideAStreamedFilterButNotAnAwaitedOne) {
  const double memory = conv::memory_cycles(100);
  EXPECT_EQ(conv::cycles_of({.multiplier = Multiplier::tile, .products = 1000, .streamed_floats = 100}), 500);
  EXPECT_EQ(conv::cycles_of({.multiplier = Multiplier::tile, .products = 10, .streamed_floats = 100}),
            memory);
  EXPECT_EQ(conv::cycles_of({.multiplier = Multiplier::tile, .products = 1000, .awaited_floats = 100}),
            500 + memory);
}

TEST(CostModel, EveryAlgorithmCostsSomethingAndNoLessForMoreImages) {
  for_each_round(200, [](Random& random) {
    ConvShape shape = any_conv(random, any_family(random));
    const conv::Layer few = layer_of(shape);
    shape.input[0] = 2 * shape.input[0] + 1;
    const conv::Layer more = layer_of(shape);
    if (!conv::choose(few, {}).algorithm) return;
    for (const conv::Candidate& candidate : conv::candidates()) {
      const auto small = candidate.make(few);
      const auto large = candidate.make(more);
      if (!small || !large) continue;
      EXPECT_GT(conv::cycles_of(small->work()), 0) << candidate.name << shape;
      EXPECT_GE(conv::cycles_of(large->work()), conv::cycles_of(small->work())) << candidate.name << shape;
    }
  });
}

TEST(Planner, GivesEachKindOfLayerItsAlgorithm) {
  for_each_isa([] {
    EXPECT_EQ(chosen(kThreeByThree), "winograd4");
    EXPECT_EQ(chosen(kPointwise), "direct");
    EXPECT_EQ(chosen({{8, 3, 224, 224}, {64, 3, 7, 7}, {.stride = {2, 2}, .padding = Padding::same()}}),
              "scatter");
    EXPECT_EQ(chosen({{1, 1, 512, 512}, {1, 1, 5, 5}, kSame}), "rowwise");
    EXPECT_EQ(chosen({{8, 96, 28, 28}, {96, 1, 3, 3}, {.padding = Padding::same(), .groups = 96}}),
              "lanewise");
    EXPECT_EQ(chosen({{8, 96, 28, 28}, {96, 1, 7, 7}, {.padding = Padding::same(), .groups = 96}}),
              "wide_depthwise");
  });
}

TEST(Planner, PacksALargeFilterOnlyIfItIsUsedAgain) {
  const ConvShape classifier{{1, 512, 7, 7}, {4096, 512, 7, 7}, {}};
  EXPECT_EQ(chosen(classifier, {.use = conv::Use::once}), "unpacked");
  EXPECT_NE(chosen(classifier), "unpacked");
}

TEST(Planner, FollowsTheCallersWishWhereItApplies) {
  const ConvShape tiny{{1, 1, 3, 3}, {1, 1, 3, 3}, kSame};
  EXPECT_EQ(chosen(kThreeByThree, {ConvAlgorithm::direct}), "direct");
  EXPECT_TRUE(chosen(tiny, {ConvAlgorithm::winograd}).starts_with("winograd"));
  EXPECT_EQ(chosen(kPointwise, {ConvAlgorithm::winograd}), "direct");
}

TEST(Planner, SkipsZerosOnlyWithAvx2AndWhereWinogradIsNotCheaper) {
  for_each_isa([] {
    const conv::Request after_relu{.zeros = conv::Zeros::half};
    EXPECT_EQ(chosen(kPointwise, after_relu), cpu::active_isa() == cpu::Isa::avx2 ? "sparse" : "direct");
    EXPECT_EQ(chosen(kThreeByThree, after_relu), "winograd4");
  });
}

}  // namespace
}  // namespace retrograd::test
