// The convolution that skips zeros, against the dense engine.
#include <cmath>
#include <limits>
#include <vector>

#include "support/algorithms.h"
#include "support/conv_case.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

namespace conv = cpu::conv;
using conv::Direction;

constexpr auto kFloat = DType::float32;

// Wide enough for each instruction set, with partial vectors, panels and chunks.
ConvShape any_shape(Random& random, Direction direction) {
  Index sources = random.pick<Index>({16, 64, 80, 144});
  Index targets = random.pick<Index>({83, 96, 112, 136, 200});
  if (direction == Direction::backward) std::swap(sources, targets);
  const Index taps = random.between(1, 3);
  const Index padding = random.between(0, 2);
  return {{random.between(1, 3), sources, random.between(5, 8), random.pick<Index>({5, 6, 45})},
          {targets, sources, taps, random.between(1, taps)},
          {.stride = {random.between(1, 3), random.between(1, 2)},
           .padding = Padding::symmetric(padding, padding),
           .dilation = {random.between(1, 2), 1},
           .algorithm = ConvAlgorithm::direct}};
}

struct SparseCase {
  explicit SparseCase(Random& random, ConvShape (*draw)(Random&, Direction) = any_shape)
      : direction(random.pick({Direction::forward, Direction::backward})),
        shape(draw(random, direction)),
        problem(validate_conv(kFloat, shape.input, shape.filter, shape.options)),
        filter(kFloat, shape.filter),
        source(kFloat, direction == Direction::forward ? shape.input : shape.output(), Layout::channels_last),
        add(kFloat, direction == Direction::forward ? shape.output() : shape.input,
            any_output_arrangement(random), random) {
    const Index percent = random.pick<Index>({0, 5, 50, 50, 100});
    source.fill_with([&](Index /*i*/) { return random.between(0, 99) < percent ? random.between(1, 3) : 0; });
    filter.fill_integers(random);
    add.fill_integers(random);
  }

  // The target, and its bits.
  [[nodiscard]] std::pair<Tensor, std::vector<std::byte>> run(const char* algorithm, Index threads) const {
    const Shape& sizes = add.shape();
    const Index lanes = conv::Kernels(cpu::active_isa()).lanes;
    std::vector<std::byte> bits(sizes[0] * sizes[2] * sizes[3] * conv::bit_bytes_per_pixel(sizes[1], lanes));
    Tensor target = add.blank();
    run_candidate(algorithm, layer(), {filter, {}}, source,
                  {.target = conv::Tensor(target),
                   .add = conv::Tensor(add),
                   .clamp = conv::Clamp{-20, 20},
                   .active_bits = bits.data()},
                  threads);
    // What lies beyond the last channel means nothing.
    const Index pixel = conv::bit_bytes_per_pixel(sizes[1], lanes);
    for (Index i = 0; sizes[1] % lanes != 0 && i < std::ssize(bits); ++i) {
      if (i % pixel >= pixel - ceil_div(lanes, 8)) bits[i] = {};
    }
    return {std::move(target), bits};
  }

  [[nodiscard]] conv::Layer layer() const { return {problem, direction, cpu::active_isa()}; }
  [[nodiscard]] bool applies() const { return conv::make_sparse(layer()) != nullptr; }

  Direction direction;
  ConvShape shape;
  ConvProblem problem;
  Tensor filter;
  Tensor source;
  Tensor add;
};

TEST(Sparse, EqualsTheDenseEngineOnSmallIntegers) {
  int compared = 0;
  for_each_round(40, [&](Random& random) {
    const SparseCase call(random);
    for_each_isa([&] {
      if (!call.applies()) return;
      const auto dense = call.run("direct", 1);
      const auto sparse = call.run("sparse", random.between(1, 5));
      EXPECT_TRUE(equal(sparse.first, dense.first)) << call.shape;
      EXPECT_EQ(sparse.second, dense.second) << call.shape;
      ++compared;
    });
  });
  EXPECT_GT(compared, 0);
}

TEST(Sparse, CutsADeepFilterIntoAMultipleOfFourPanels) {
  for_each_round(2, [&](Random& random) {
    const SparseCase call(random, [](Random& /*random*/, Direction /*direction*/) {
      return ConvShape{{1, 512, 2, 3}, {512, 512, 2, 2}, {.padding = Padding::same()}};
    });
    for_each_isa([&] {
      const conv::Layer layer = call.layer();
      const std::string width = "up to " + std::to_string(8 * layer.kernels.lanes) + " channels";
      // With four lanes, the fewest panels are 11, and 12 are hardly narrower.
      EXPECT_EQ(conv::make_sparse(layer)->describe().ends_with(width), layer.kernels.lanes > 4);
      EXPECT_TRUE(equal(call.run("sparse", 3).first, call.run("direct", 1).first));
    });
  });
}

TEST(Sparse, ThreadsChangeNoBit) {
  for_each_round(8, [](Random& random) {
    SparseCase call(random);
    if (!call.applies()) return;
    call.filter.fill_normal(random);
    EXPECT_TRUE(identical(call.run("sparse", random.between(2, 9)).first, call.run("sparse", 1).first))
        << call.shape;
  });
}

TEST(Sparse, DoesNotTakeNanForZero) {
  const Shape input{1, 16, 1, 1};
  Tensor filter(kFloat, {96, 16, 1, 1});
  Tensor source(kFloat, input);
  Tensor target(kFloat, {1, 96, 1, 1});
  filter.fill(1);
  source.fill_with([](Index i) { return i == 5 ? std::numeric_limits<double>::quiet_NaN() : 0; });
  for_each_isa([&] {
    target.fill(0);
    const conv::Layer layer(validate_conv(kFloat, input, filter.shape(), {}), Direction::forward,
                            cpu::active_isa());
    ASSERT_TRUE(run_candidate("sparse", layer, {filter, {}}, source, {.target = conv::Tensor(target)}, 1));
    for (const double value : target.values()) EXPECT_TRUE(std::isnan(value));
  });
}

}  // namespace
}  // namespace retrograd::test
