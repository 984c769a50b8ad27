#include <cmath>
#include <numeric>

#include "reference/reference.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

using enum ResampleMode;
using enum ResampleCoordinates;
using enum ResampleRounding;
using Values = std::vector<double>;

constexpr auto kFloat = DType::float32;

Values gradient(const Shape& outputs, const Values& values, const Shape& inputs,
                const ResampleOptions& options) {
  Tensor dy(kFloat, outputs);
  const Tensor dx(kFloat, inputs);
  dy.assign(values);
  resample_grad(dy, dx, options);
  return dx.values();
}

struct Case {
  Tensor dy;
  Tensor dx;
  ResampleOptions options;
};

ResampleOptions any_options(Random& random, const Shape& outputs, const Shape& inputs) {
  ResampleOptions options{.mode = random.pick({nearest, linear})};
  if (options.mode == nearest && random.chance(0.5)) {
    options.rounding = random.pick({ResampleRounding::floor, ResampleRounding::ceil, half_down, half_up});
  }
  const bool offsets = random.chance(0.2);
  const bool scales = random.chance(0.2);
  if (!offsets) options.coordinates = random.pick({asymmetric, half_pixel, align_corners});
  for (int axis = 0; axis < inputs.rank(); ++axis) {
    const bool free = outputs[axis] != inputs[axis] || random.chance(0.1);
    const double ratio = static_cast<double>(outputs[axis]) / static_cast<double>(inputs[axis]);
    if (scales) options.scales.push_back(free ? ratio * (0.5 + random.uniform()) : 1);
    if (offsets) options.input_offsets.push_back(free ? random.pick({0.5, -3.0, 2.25}) : 0.5);
    if (offsets) options.output_offsets.push_back(-0.5);
  }
  return options;
}

// dy is left to fill, and dx is a model for blanks.
Case any_case(Random& random, Index most_elements) {
  Shape outputs = any_shape(random, most_elements);
  Shape inputs = outputs;
  const bool spatial = random.chance(0.5);
  for (int axis = 0; axis < inputs.rank(); ++axis) {
    if (spatial ? axis < 2 : random.chance(0.5)) continue;
    inputs[axis] = random.chance(0.5) ? ceil_div(outputs[axis], random.pick({2, 4, 8}))
                                      : random.between(1, outputs[axis]);
    if (random.chance(0.3)) std::swap(inputs[axis], outputs[axis]);
  }
  const DType dtype = any_fast_type(random);
  const Arrangement usual = random.pick({Arrangement::channels_first, Arrangement::channels_last});
  const bool alike = random.chance(0.4);
  return {{dtype, outputs, alike ? usual : any_input_arrangement(random), random},
          {dtype, inputs, alike ? usual : any_output_arrangement(random), random},
          any_options(random, outputs, inputs)};
}

// For a dy without negative values, so that no sum cancels. Nearest mode is exact on integers.
void expect_reference(Case& test, Random& random) {
  SCOPED_TRACE(testing::Message() << "dy " << test.dy);
  reference::resample_grad(validate_resample(test.dy, test.dx, test.options), nullptr);
  const Values expected = test.dx.values();
  for_each_isa([&] {
    const auto on_threads = [&](Index count) {
      Tensor dx = test.dx.blank();
      ThreadExecutor threads(count);
      test.options.executor = &threads;
      resample_grad(test.dy, dx, test.options);
      test.options.executor = nullptr;
      return dx;
    };
    const Tensor dx = on_threads(1);
    EXPECT_TRUE(test.options.mode == nearest ? equal(dx, test.dx) : within(dx, test.dx, [&](Index i) {
      return 1e-5 * expected[i];
    }));
    EXPECT_TRUE(identical(on_threads(random.between(2, 7)), dx));
  });
}

void fill_positive(Tensor& dy, Random& random) {
  dy.fill_with([&](Index) { return static_cast<double>(random.between(0, 7)); });
}

TEST(Resample, GivesDirectMLsWorkedExample) {
  const ResampleOptions options{
      .scales = {0.5, 1.5}, .input_offsets = {0.5, 0.5}, .output_offsets = {-0.5, -0.5}};
  EXPECT_EQ(gradient({1, 3}, {4, 5, 6}, {2, 2}, options), (Values{9, 6, 0, 0}));
}

TEST(Resample, EachConventionSplitsByItsFormula) {
  const Values dy{8, 16, 32, 64};
  EXPECT_EQ(gradient({4}, dy, {2}, {}), (Values{24, 96}));
  EXPECT_EQ(gradient({4}, dy, {2}, {.rounding = ResampleRounding::ceil}), (Values{8, 112}));
  EXPECT_EQ(gradient({4}, dy, {2}, {.mode = linear}), (Values{28, 92}));
  EXPECT_EQ(gradient({4}, dy, {2}, {.mode = linear, .coordinates = asymmetric}), (Values{16, 104}));
  EXPECT_EQ(gradient({3}, {2, 4, 8}, {2}, {.mode = linear, .coordinates = align_corners}), (Values{4, 10}));
  EXPECT_EQ(gradient({1}, {5}, {3}, {.mode = linear, .coordinates = align_corners}), (Values{5, 0, 0}));
}

TEST(Resample, GivenScalesPickThePixels) {
  EXPECT_EQ(gradient({2, 8}, Values(16, 1), {2, 4}, {.scales = {1.25, 2.1}}),
            (Values{6, 4, 4, 2, 0, 0, 0, 0}));
}

TEST(Resample, MatchesTheReferenceOnAnyAxesStridesAndThreads) {
  for_each_round(500, [](Random& random) {
    Case test = any_case(random, random.chance(0.1) ? 60'000 : 3000);
    fill_positive(test.dy, random);
    expect_reference(test, random);
  });
}

TEST(Resample, NanAndInfinityReachOnlyTheInputsThatTheyRead) {
  for_each_round(100, [](Random& random) {
    Case test = any_case(random, 2000);
    test.dy.fill_with([&](Index) { return random.chance(0.02) ? random.pick<double>({NAN, INFINITY}) : 1; });
    expect_reference(test, random);
  });
}

TEST(Resample, LinesAndSumsMayOutgrowTheBuffer) {
  struct Sizes {
    Shape dy;
    Shape dx;
  };
  const std::vector<Sizes> cases{
      {{1, 1, 140'000}, {1, 1, 66'000}},  // Several lists of strips.
      {{1, 3, 900}, {1, 3, 9000}},        // Strips that are limited by dx.
      {{1, 700, 130}, {1, 700, 2}},       // Channels in pieces.
      {{1, 5, 4000}, {1, 5, 1}},          // One position beyond L1.
      {{1, 2, 9000}, {1, 2, 1}},          // Too long a sum for float32.
  };
  Random random;
  for (const auto& [dy, dx] : cases) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
      Case test{{kFloat, dy, layout}, {kFloat, dx, layout}, {.mode = linear}};
      fill_positive(test.dy, random);
      expect_reference(test, random);
    }
  }
}

TEST(Resample, ManySmallPlanesStayApart) {
  for_each_round(40, [](Random& random) {
    const Index images = random.between(1, 3);
    const Index channels = random.between(60, 130);
    const Shape outputs{images, channels, random.between(1, 14), random.between(1, 18)};
    const Shape inputs{images, channels, random.between(1, 9), random.between(1, 18)};
    const DType dtype = any_fast_type(random);
    Case test{{dtype, outputs}, {dtype, inputs}, any_options(random, outputs, inputs)};
    fill_positive(test.dy, random);
    expect_reference(test, random);
  });
}

TEST(Resample, EveryPairOfSizesUpTo64KeepsTheSum) {
  Random random;
  for (Index outputs = 1; outputs <= 64; ++outputs) {
    Tensor dy(kFloat, {outputs});
    fill_positive(dy, random);
    const Values incoming = dy.values();
    for (Index inputs = 1; inputs <= 64; ++inputs) {
      const Tensor dx(kFloat, {inputs});
      const Tensor expected(kFloat, {inputs});
      for (const ResampleMode mode : {nearest, linear}) {
        for (const ResampleCoordinates coordinates : {asymmetric, half_pixel, align_corners}) {
          const ResampleOptions options{.mode = mode, .coordinates = coordinates};
          resample_grad(dy, dx, options);
          reference::resample_grad(validate_resample(dy, expected, options), nullptr);
          const Values outgoing = dx.values();
          ASSERT_TRUE(near(dx, expected, 1e-6)) << dy;
          ASSERT_NEAR(std::reduce(outgoing.begin(), outgoing.end()),
                      std::reduce(incoming.begin(), incoming.end()), 1e-4)
              << dy << " to " << dx;
        }
      }
    }
  }
}

TEST(Resample, KeepsSubnormals) {
  for_each_isa([] { EXPECT_EQ(gradient({2}, {0x1p-149, 0x1p-149}, {1}, {}), (Values{0x1p-148})); });
}

TEST(Resample, AnEmptyOutputGivesZeros) {
  EXPECT_EQ(gradient({2, 0}, {}, {2, 2}, {.mode = linear}), Values(4, 0));
  EXPECT_EQ(gradient({0, 4}, {}, {0, 2}, {}), Values{});
  const Tensor dx(kFloat, {2, 1, 1});
  resample_grad({nullptr, kFloat, {1 << 24, 1 << 24, 0}}, dx);
  EXPECT_EQ(dx.values(), Values(2, 0));
}

TEST(Resample, BadArgumentsAreNamedAndNothingIsWritten) {
  const Tensor dy(kFloat, {2, 6});
  const Tensor dx(kFloat, {2, 3});
  const auto with = [&](const ResampleOptions& options) {
    return [&dy, &dx, options] { resample_grad(dy, dx, options); };
  };
  EXPECT_TRUE(refuses(with({.scales = {2}}), "resample_grad: scales has 1 entries"));
  EXPECT_TRUE(refuses(with({.scales = {1, 0}}), "scales[1] is 0"));
  EXPECT_TRUE(refuses(with({.input_offsets = {NAN, 0}}), "input_offsets[0] is nan"));
  EXPECT_TRUE(refuses(with({.mode = linear, .rounding = half_up}), "rounding is given"));
  EXPECT_TRUE(refuses(with({.coordinates = half_pixel, .output_offsets = {0, 0}}), "coordinates is given"));
  EXPECT_TRUE(refuses(with({.mode = ResampleMode{7}}), "mode has the unknown value 7"));
  EXPECT_TRUE(refuses([&] { resample_grad(Tensor(kFloat, {12}), dx); }, "must have the rank of dy, 12"));
  EXPECT_TRUE(refuses([&] { resample_grad(Tensor(DType::float16, {2, 6}), dx); }, "but dy is float16"));
  EXPECT_TRUE(refuses([&] { resample_grad(dy, Tensor(kFloat, {2, 0})); }, "which is empty"));
  EXPECT_TRUE(refuses([&] { resample_grad(dx, dx); }, "dx (out) overlaps dy"));
  const ConstView endless(dy.view().data(), kFloat, {2, Index{1} << 40}, {0, 0});
  EXPECT_TRUE(refuses([&] { resample_grad(endless, dx); }, "a resampled axis has a limit"));
  EXPECT_TRUE(dx.untouched());
}

}  // namespace
}  // namespace retrograd::test
