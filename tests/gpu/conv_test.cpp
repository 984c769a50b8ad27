// The convolution on the device, against the reference. Small integers make every sum exact.
#include <fstream>
#include <limits>
#include <sstream>

#include "gpu/gpu.h"
#include "mirror.h"
#include "reference/reference.h"

namespace retrograd::test {
namespace {

struct Layer {
  Shape input;
  Shape filter;
  ConvOptions options;
};

Layer random_layer(Index group_inputs, Index groups, Random& random) {
  const auto step = [&] { return random.pick<Index>({1, 1, 1, 2, 2, 3, 4}); };
  const auto pad = [&] { return random.pick<Index>({0, 0, 1, 1, 2, 5}); };
  const Index outputs = group_inputs == 1 ? random.pick({1, 1, 2, 3}) : random.pick({1, 3, 8, 17, 36});
  Layer layer{
      .input = {random.between(1, 3), groups * group_inputs, 0, 0},
      .filter = {groups * outputs, group_inputs, random.between(1, 4), random.between(1, 4)},
      .options = {.stride = {step(), step()},
                  .padding = random.chance(0.2) ? Padding::same() : Padding{pad(), pad(), pad(), pad()},
                  .dilation = {step(), step()},
                  .groups = groups}};
  // At the least, dy is empty.
  const auto size = [&](Index taps, Index dilation, Index padding) {
    return std::max<Index>((taps - 1) * dilation - padding, 1) + random.between(0, 11);
  };
  const Padding& padding = layer.options.padding;
  layer.input[2] = size(layer.filter[2], layer.options.dilation.height, padding.top + padding.bottom);
  layer.input[3] = size(layer.filter[3], layer.options.dilation.width, padding.left + padding.right);
  if (random.chance(0.02)) layer.input[0] = 0;
  if (random.chance(0.02)) layer.filter[0] = 0;
  return layer;
}

// With a `tile` it runs a plan, and otherwise the one-shot call.
void expect_layer(const Layer& layer, DType dtype, std::optional<int> tile, Random& random) {
  Tensor dy = random_input(dtype, conv_output_shape(layer.input, layer.filter, layer.options), random);
  if (random.chance(0.2)) {
    dy.fill_with([&](Index /*element*/) {
      return random.chance(0.003) ? std::numeric_limits<double>::quiet_NaN() : 1;
    });
  }
  const Tensor weights = random_input(dtype, layer.filter, random);
  const Tensor scale =
      random_input(random.pick({dtype, DType::float32, DType::float64}), {layer.filter[0]}, random);
  const Tensor gate = random_input(dtype, layer.input, random);
  Tensor dx = random_output(dtype, layer.input, random);
  const bool scaled = random.chance(0.4);
  const bool gated = random.chance(0.4);
  const bool added = random.chance(0.4);
  const bool in_place = added && random.chance(0.3);
  if (in_place) dx.fill_integers(random);
  const Tensor add = in_place ? dx.clone() : random_input(dtype, layer.input, random);

  const Tensor expected = dx.blank();
  const ConvFilter filter{weights, view_if(scaled, scale)};
  const ConvProblem problem = validate_conv(filter, layer.input, layer.options);
  SCOPED_TRACE(to_string(problem));
  reference::ConvPlan(problem, filter)
      .run({dy, expected, view_if(added, add), view_if(gated, gate)}, nullptr);

  const Mirror actual(dx);
  const Mirror scale_copy(scale);
  const Mirror add_copy(add);
  const Mirror gate_copy(gate);
  const ConvRunOptions run{.add = view_if(added, in_place ? actual : add_copy),
                           .gate = view_if(gated, gate_copy),
                           .device = &device()};
  ConvOptions options = layer.options;
  options.dy_scale = view_if(scaled, scale_copy);
  if (tile) {
    const gpu::ConvPlan plan(problem, {Mirror(weights), options.dy_scale}, device(), tile);
    plan.run({Mirror(dy), actual, run.add, run.gate}, nullptr);
  } else {
    conv_input_grad(Mirror(dy), Mirror(weights), actual, options, run);
  }
  EXPECT_TRUE(equal(actual.fetch(), expected));
}

// Compiling is most of a test's time, and the element type only changes how a quad is loaded and stored. So
// the other types are tried on one tile.
constexpr int kTileForAllTypes = 3;

class GpuConvTile : public testing::TestWithParam<int> {};

TEST_P(GpuConvTile, MatchesTheReferenceOnAnyGeometry) {
  const int tile = GetParam();
  for_each_round(tile == kTileForAllTypes ? 90 : 30, [&](Random& random) {
    const Index channels = random.between(2, gpu::kConvTiles.at(tile).channels + 9);
    const Layer layer = random_layer(channels, random.pick({1, 1, 2}), random);
    expect_layer(layer, tile == kTileForAllTypes ? any_fast_type(random) : DType::float32, tile, random);
  });
}

INSTANTIATE_TEST_SUITE_P(Each, GpuConvTile, testing::Range(0, static_cast<int>(gpu::kConvTiles.size())));

TEST(GpuDepthwise, MatchesTheReferenceOnAnyGeometry) {
  for_each_round(200, [](Random& random) {
    const Layer layer = random_layer(1, random.between(1, 19), random);
    expect_layer(layer, any_fast_type(random), std::nullopt, random);
  });
}

// The taps of a phase then lie several rows of dy apart, so the window of rows cannot slide.
TEST(GpuDepthwise, DilatedRowsMatchTheReference) {
  for_each_round(12, [](Random& random) {
    const Layer layer{
        {1, 6, 17, 5}, {6, 1, 3, 2}, {.stride = {random.between(1, 2), 1}, .dilation = {3, 1}, .groups = 6}};
    expect_layer(layer, DType::float32, std::nullopt, random);
  });
}

TEST(GpuConv, EveryTileGivesTheSameBits) {
  Random random;
  Tensor dy(DType::float32, {2, 40, 9, 9}, Layout::channels_last);
  Tensor weights(DType::float32, {40, 24, 3, 3});
  const Tensor first(DType::float32, {2, 24, 11, 11}, Layout::channels_last);
  dy.fill_normal(random);
  weights.fill_normal(random);
  const ConvProblem problem = validate_conv({weights, {}}, first.shape(), {});
  for (int tile = 0; tile < std::ssize(gpu::kConvTiles); ++tile) {
    const Tensor later = first.blank();
    const Mirror dx(tile == 0 ? first : later);
    gpu::ConvPlan(problem, {Mirror(weights), {}}, device(), tile).run({Mirror(dy), dx, {}, {}}, nullptr);
    EXPECT_TRUE(identical(dx.fetch(), first));
  }
  const Tensor expected = first.blank();
  reference::ConvPlan(problem, {weights, {}}).run({dy, expected, {}, {}}, nullptr);
  EXPECT_TRUE(near(first, expected, 2e-6));
}

TEST(GpuConv, SmallLayersGetSmallTilesOnALargeGpu) {
  static constexpr gpu::Hardware kH100{.compute_units = 132};
  const auto tile_for = [](const Shape& input, const Shape& filter) {
    const gpu::ConvTile tile =
        gpu::ConvGeometry(validate_conv(DType::float32, input, filter, {}), kH100).tile();
    return Shape{tile.pixels, tile.channels};
  };
  EXPECT_EQ(tile_for({64, 256, 56, 56}, {64, 256, 1, 1}), (Shape{128, 128}));
  EXPECT_EQ(tile_for({1, 512, 7, 7}, {512, 512, 3, 3}), (Shape{32, 32}));
  EXPECT_EQ(tile_for({8, 3, 224, 224}, {64, 3, 3, 3}), (Shape{256, 4}));
}

TEST(GpuConv, ConformanceShapesMatchTheReference) {
  std::ifstream file("../shared/conformance/conv_shapes.csv");
  if (!file) GTEST_SKIP() << "../shared/conformance is not part of the repository, and is absent";
  // What the reference gets through in a few milliseconds.
  constexpr Index kMostProducts = 2'000'000;
  Random random;
  int count = 0;
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line) && !HasFailure()) {
    std::istringstream fields(line.substr(line.find(',')));
    std::array<Index, 18> values{};
    for (Index& value : values) fields.ignore() >> value;
    const auto [n, c, h, w, k, kh, kw, sh, sw, top, bottom, left, right, dh, dw, groups, oh, ow] = values;
    if (n * k * oh * ow * (c / groups) * kh * kw > kMostProducts || n * c * h * w > kMostProducts / 20)
      continue;
    SCOPED_TRACE(line);
    expect_layer(
        {{n, c, h, w}, {k, c / groups, kh, kw}, {{sh, sw}, {top, bottom, left, right}, {dh, dw}, groups}},
        DType::float32, std::nullopt, random);
    ++count;
  }
  RecordProperty("problems", count);
  EXPECT_GT(count, 300);
}

}  // namespace
}  // namespace retrograd::test
