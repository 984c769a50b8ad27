// ReLU, batch norm and resample on the device, against the reference.
#include <cmath>
#include <limits>

#include "mirror.h"
#include "reference/reference.h"

namespace retrograd::test {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(GpuRelu, MatchesTheReferenceOnAnyView) {
  for_each_round(150, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const Shape shape = random_shape(5000, random);
    const bool in_place = random.chance(0.2);
    Tensor dy = in_place ? random_output(dtype, shape, random) : random_input(dtype, shape, random);
    Tensor x = random_input(dtype, shape, random);
    const auto odd_value = [&](Index /*element*/) {
      return random.pick({kNan, kInfinity, -kInfinity, 0.0, -0.0, 1e-7, random.normal(), random.normal()});
    };
    dy.fill_with(odd_value);
    x.fill_with(odd_value);
    const ReluNan nan = random.pick({ReluNan::zero, ReluNan::pass});
    const Tensor dx = random_output(dtype, shape, random);
    const Tensor expected = dx.blank();
    reference::relu_grad(validate_relu(dy, x, expected, {.nan = nan}), nullptr);

    const Mirror incoming(dy);
    const Mirror separate(dx);
    const Mirror& outgoing = in_place ? incoming : separate;
    relu_grad(incoming, Mirror(x), outgoing, {.nan = nan, .device = &device()});
    EXPECT_TRUE(equal(outgoing.fetch(), expected));
  });
}

// Powers of two throughout, so that every sum is exact.
TEST(GpuBatchNorm, MatchesTheReferenceForAnyBroadcast) {
  for_each_round(250, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const DType parameter_type = random.pick({dtype, DType::float32});
    const Shape shape = random_shape(random.pick({300, 6000}), random);
    Shape kept = shape;
    const bool per_channel = random.chance(0.5);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (per_channel ? axis != 1 : random.chance(0.5)) kept[axis] = 1;
    }
    const Tensor dy = random_input(dtype, shape, random);
    const Tensor x = random_input(dtype, shape, random);
    const Tensor gate = random_input(dtype, shape, random);
    const Tensor mean = random_input(parameter_type, kept, random);
    const Tensor scale = random_input(parameter_type, kept, random);
    Tensor variance = random_input(parameter_type, kept, random);
    variance.fill_with([&](Index /*element*/) { return random.pick({0.0, 0.75, 3.75}); });
    const std::array outputs = {random_output(dtype, shape, random),
                                random_output(parameter_type, kept, random),
                                random_output(parameter_type, kept, random)};
    const std::array wanted = {random.chance(0.8), random.chance(0.8), random.chance(0.8)};
    const auto gradients = [&](const auto& all) {
      return BatchNormGradients{view_if(wanted[0], all[0]), view_if(wanted[1], all[1]),
                                view_if(wanted[2], all[2])};
    };
    const bool gated = random.chance(0.3);

    const std::array expected = {outputs[0].blank(), outputs[1].blank(), outputs[2].blank()};
    reference::batch_norm_grad(validate_batch_norm(dy, x, {mean, variance, scale}, gradients(expected),
                                                   {.epsilon = 0.25, .dy_gate = view_if(gated, gate)}),
                               nullptr);
    const std::array actual = {Mirror(outputs[0]), Mirror(outputs[1]), Mirror(outputs[2])};
    batch_norm_grad(Mirror(dy), Mirror(x), {Mirror(mean), Mirror(variance), Mirror(scale)}, gradients(actual),
                    {.epsilon = 0.25, .dy_gate = view_if(gated, Mirror(gate)), .device = &device()});
    // OpenCL allows a square root and a division three last places each.
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(near(actual[i].fetch(), expected[i], 1e-6)) << "output " << i;
  });
}

TEST(GpuBatchNorm, LargeSumsStayAccurateAndRepeat) {
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    Random random;
    Tensor dy(DType::float32, {4, 6, 300, 300}, layout);
    Tensor x = dy.blank();
    Tensor parameter(DType::float32, {6});
    dy.fill_normal(random, 1);
    x.fill_normal(random, 1001);
    parameter.fill(1000);
    const std::array expected = {parameter.blank(), parameter.blank()};
    reference::batch_norm_grad(validate_batch_norm(dy, x, {parameter, parameter, parameter},
                                                   {.dscale = expected[0], .dbias = expected[1]}, {}),
                               nullptr);
    const auto run = [&] {
      std::array sums = {parameter.blank(), parameter.blank()};
      const Mirror shared(parameter);
      const Mirror dscale(sums[0]);
      const Mirror dbias(sums[1]);
      batch_norm_grad(Mirror(dy), Mirror(x), {shared, shared, shared}, {.dscale = dscale, .dbias = dbias},
                      {.device = &device()});
      dscale.fetch();
      dbias.fetch();
      return sums;
    };
    const std::array first = run();
    const std::array second = run();
    for (int i = 0; i < 2; ++i) {
      EXPECT_TRUE(near(first[i], expected[i], 1e-6));
      EXPECT_TRUE(identical(first[i], second[i]));
    }
  }
}

void expect_resample(const Tensor& dy, const Tensor& dx, ResampleOptions options) {
  const Tensor expected(DType::float32, dx.shape());
  ResampleProblem problem = validate_resample(dy, dx, options);
  problem.dx = expected;
  reference::resample_grad(problem, nullptr);
  const Mirror actual(dx);
  options.device = &device();
  resample_grad(Mirror(dy), actual, options);
  EXPECT_TRUE(near(actual.fetch(), expected, options.mode == ResampleMode::linear ? 2e-6 : 0));
}

TEST(GpuResample, MatchesTheReferenceOnAnyAxes) {
  for_each_round(200, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const Shape input = random_shape(1500, random);
    Shape output = input;
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (random.chance(0.5) && element_count(output) < 4000)
        output[axis] = random.between(0, 3 * input[axis]);
      if (output[axis] == 0 && input[axis] > 0 && random.chance(0.9)) output[axis] = 1;
    }
    ResampleOptions options{.mode = random.pick({ResampleMode::nearest, ResampleMode::linear})};
    if (random.chance(0.2)) {
      for (int axis = 0; axis < input.rank(); ++axis)
        options.input_offsets.push_back(random.pick({0.0, 0.0, 1.5}));
    } else {
      options.coordinates = static_cast<ResampleCoordinates>(random.between(0, 2));
    }
    const Tensor dy = random_input(dtype, output, random);
    expect_resample(dy, random_output(dtype, input, random), options);
  });
}

TEST(GpuResample, LargeFactorsStayAccurate) {
  Random random;
  Tensor dy(DType::float32, {1, 2, 500, 700});
  dy.fill_normal(random, 1);
  expect_resample(dy, Tensor(DType::float32, {1, 2, 1, 2}), {.mode = ResampleMode::linear});
}

}  // namespace
}  // namespace retrograd::test
