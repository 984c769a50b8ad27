// The Python tests compare networks with PyTorch. These cover instruction sets, threads and strides.
#include "retrograd/network.h"

#include <cmath>
#include <deque>
#include <numeric>
#include <thread>

#include "support/support.h"

namespace retrograd::test {
namespace {

constexpr auto kFloat = DType::float32;
using Value = Network::Value;

// Each kind of layer, with channels that leave vectors partly empty. It has no biases, so unless it is
// `smooth`, doubling its input doubles its outputs.
class Model {
 public:
  Model(Random& random, bool smooth) : random_(random) {
    const Index channels = random.pick<Index>({4, 12, 16, 40});
    const Activation leaky = Activation::leaky_relu(0.25);
    const Value stem = network.activation(conv(network.input(), channels, 3, 3), Activation::relu());
    const Value pooled = network.max_pool(stem, {.window = {3, 3}, .stride = HeightWidth{2, 2}});
    Value y = conv(pooled, channels, channels, 3, random.pick<Index>({1, 2, channels}));
    y = network.activation(network.add(y, pooled), smooth ? Activation::gelu() : leaky);
    if (smooth) {
      const Value squeezed = conv(network.adaptive_average_pool(y, {1, 1}), channels, channels, 1);
      y = network.multiply(network.activation(squeezed, Activation::sigmoid()), y);
    }
    y = network.activation(network.concatenate({y, pooled}), leaky);
    // The middle layer is heavy enough to take whole microbatches.
    y = conv(network.activation(conv(conv(y, 128, 2 * channels, 1), 128, 128, 3), leaky), 5, 128, 1);
    const Value flat = network.flatten(network.adaptive_average_pool(y, {2, 3}));
    outputs = {network.linear(flat, weights({7, 30})),
               network.resample(y, HeightWidth{5, 9}, {.mode = ResampleMode::linear})};
  }

  Network network;
  std::vector<Value> outputs;

 private:
  ConstView weights(const Shape& shape) {
    const Index inputs = element_count(shape) / shape[0];
    weights_.emplace_back(kFloat, shape).fill_normal(random_, 0, 1 / std::sqrt(static_cast<double>(inputs)));
    return weights_.back();
  }

  Value conv(Value x, Index results, Index inputs, Index size, Index groups = 1) {
    return network.conv(x, weights({results, inputs / groups, size, size}), {},
                        {.padding = Padding::same(), .groups = groups});
  }

  Random& random_;
  std::deque<Tensor> weights_;
};

// Both passes, on tensors between guard pages.
struct Passes {
  Passes(const PreparedNetwork& prepared, Random& random) {
    const auto tensor = [&](const Shape& shape, bool is_input) {
      Tensor made(kFloat, shape, any_output_arrangement(random), random);
      if (is_input) made.fill_normal(random);
      return made;
    };
    for (const Shape& shape :
         {prepared.input_shapes()[0], prepared.output_shapes()[0], prepared.output_shapes()[1]}) {
      given.push_back(tensor(shape, true));
      like.push_back(tensor(shape, false));
    }
  }

  [[nodiscard]] std::vector<Tensor> run(const PreparedNetwork& prepared, Index threads) const {
    ThreadExecutor executor(threads);
    std::vector<Tensor> results;
    for (const Tensor& tensor : like) results.push_back(tensor.blank());
    const Tape tape = prepared.forward({given[0]}, {results[1], results[2]}, &executor);
    tape.backward({ConstView(given[1]), ConstView(given[2])}, {results[0]}, &executor);
    return results;
  }

  // x and the two dy, and tensors like dx and the two y.
  std::vector<Tensor> given;
  std::vector<Tensor> like;
};

Shape any_input(Random& random) {
  return {random.between(1, 11), 3, random.between(3, 9), random.between(3, 9)};
}

double dot(const Tensor& a, const Tensor& b) {
  const std::vector<double> values = a.values();
  return std::inner_product(values.begin(), values.end(), b.values().begin(), 0.0);
}

TEST(Network, BackwardIsTheTransposeOfForward) {
  for_each_round(6, [](Random& random) {
    const Model model(random, false);
    const Shape shape = any_input(random);
    for_each_isa([&] {
      const PreparedNetwork prepared = model.network.prepare({shape}, model.outputs);
      const Passes passes(prepared, random);
      const std::vector<Tensor> results = passes.run(prepared, 2);
      EXPECT_NEAR(dot(passes.given[0], results[0]),
                  dot(passes.given[1], results[1]) + dot(passes.given[2], results[2]),
                  1e-4 * std::sqrt(dot(results[2], results[2])));
    });
  });
}

TEST(Network, InstructionSetsAgreeAndThreadsChangeNoBit) {
  for_each_round(6, [](Random& random) {
    const Model model(random, true);
    const Shape shape = any_input(random);
    const PreparedNetwork best = model.network.prepare({shape}, model.outputs);
    const Passes passes(best, random);
    const std::vector<Tensor> expected = passes.run(best, 1);
    for_each_isa([&] {
      const PreparedNetwork prepared = model.network.prepare({shape}, model.outputs);
      const std::vector<Tensor> alone = passes.run(prepared, 1);
      const std::vector<Tensor> shared = passes.run(prepared, random.between(2, 7));
      for (std::size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(near(alone[i], expected[i], 1e-4));
        EXPECT_TRUE(identical(shared[i], alone[i]));
      }
    });
  });
}

TEST(Network, RunsFromManyThreadsAtOnce) {
  Random random;
  const Model model(random, true);
  const PreparedNetwork prepared = model.network.prepare({{3, 3, 5, 5}}, model.outputs);
  const Passes passes(prepared, random);
  std::array<std::vector<Tensor>, 3> results;
  {
    std::vector<std::jthread> callers;
    for (auto& own : results) callers.emplace_back([&] { own = passes.run(prepared, 2); });
  }
  const std::vector<Tensor> alone = passes.run(prepared, 1);
  for (const auto& own : results) EXPECT_TRUE(identical(own[0], alone[0]));
}

TEST(Network, ReusedFiltersGiveTheSameBitsAtAnySize) {
  for_each_round(6, [](Random& random) {
    const Model model(random, true);
    const Model other(random, true);
    const Shape shape = any_input(random);
    const PreparedNetwork fresh = model.network.prepare({shape}, model.outputs);
    std::vector<PreparedNetwork> earlier{model.network.prepare({any_input(random)}, model.outputs),
                                         other.network.prepare({shape}, other.outputs)};
    const PreparedNetwork reusing =
        model.network.prepare({shape}, model.outputs, ConvAlgorithm::automatic, nullptr, std::move(earlier));
    const Passes passes(fresh, random);
    const std::vector<Tensor> expected = passes.run(fresh, 1);
    const std::vector<Tensor> actual = passes.run(reusing, 2);
    for (std::size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(identical(actual[i], expected[i]));
  });
}

TEST(Network, ATapeKeepsItsWeightsWhenItsNetworkIsRecycled) {
  float weight = 2;
  float value = 1;
  float result = 0;
  const View x(&value, {1, 1});
  const View y(&result, {1, 1});
  Network network;
  const Value output = network.linear(network.input(), ConstView(&weight, {1, 1}));
  std::vector<PreparedNetwork> earlier{network.prepare({x.shape()}, {output})};
  const Tape tape = earlier[0].forward({x}, {y});
  weight = 3;
  network.prepare({x.shape()}, {output}, ConvAlgorithm::automatic, nullptr, std::move(earlier))
      .forward({x}, {y});
  EXPECT_EQ(result, 3);
  tape.backward({x}, {y});
  EXPECT_EQ(result, 2);
}

TEST(Network, FingerprintSeesEveryElementAndNoGap) {
  for_each_round(20, [](Random& random) {
    const Shape shape{random.between(1, 3), random.between(1, 40), random.between(1, 70),
                      random.between(1, 30)};
    Tensor tensor(any_fast_type(random), shape, any_output_arrangement(random), random);
    tensor.fill_integers(random);
    ThreadExecutor executor(random.between(2, 5));
    const std::uint64_t before = fingerprint({tensor});
    std::vector<double> values = tensor.values();
    Tensor twin = tensor.blank();
    twin.assign(values);
    EXPECT_EQ(fingerprint({twin}, &executor), before);
    values[random.between(0, std::ssize(values) - 1)] += 1;
    tensor.assign(values);
    EXPECT_NE(fingerprint({tensor}), before);
  });
}

TEST(Network, EqualWindowsGetEqualBitsUnderWinograd) {
  for_each_round(30, [](Random& random) {
    const auto channels = random.pick<Index>({3, 16, 20, 40});
    const Index side = random.between(12, 18);
    const Index period = random.between(1, 3);
    Tensor filter(kFloat, {channels, channels, 3, 3});
    Tensor pattern(kFloat, {channels, period, period});
    filter.fill_normal(random);
    pattern.fill_normal(random);
    // A repeating pattern above a black half. Sometimes it lies in the last channel alone.
    const Index first_channel = random.pick<Index>({0, channels - 1});
    Tensor x(kFloat, {2, channels, side, side}, any_output_arrangement(random), random);
    x.fill_with([&, values = pattern.values()](Index i) {
      const Index c = i / (side * side) % channels;
      const Index y = i / side % side;
      return c < first_channel || y > 6 ? 0 : values[(c * period + y % period) * period + i % side % period];
    });
    Network network;
    const Value input = network.input();
    Value y = network.conv(input, filter, {}, {.padding = Padding::same()});
    if (random.chance(0.5)) y = network.add(y, input);
    y = network.activation(y, random.chance(0.5) ? Activation::relu() : Activation::gelu());
    const auto run = [&](ConvAlgorithm algorithm) {
      ThreadExecutor executor(random.between(1, 3));
      std::array results{x.blank(), x.blank()};
      Tensor dy = x.blank();
      dy.fill_with([](Index) { return 1; });
      network.prepare({x.shape()}, {y}, algorithm)
          .forward({x}, {results[0]}, &executor)
          .backward({ConstView(dy)}, {results[1]});
      return results;
    };
    for_each_isa([&] {
      const auto direct = run(ConvAlgorithm::direct);
      const auto winograd = run(ConvAlgorithm::winograd);
      ASSERT_TRUE(near(winograd[0], direct[0], 1e-5));
      ASSERT_TRUE(near(winograd[1], direct[1], 1e-4));
      const std::vector<double> values = winograd[0].values();
      for (Index i = 0; i < std::ssize(values); ++i) {
        if (i % side > period && i % side < side - 1) {
          ASSERT_EQ(values[i], values[i - period]) << i;
        }
        if (i / side % side > 7) {
          ASSERT_EQ(values[i], 0) << i;
        }
      }
    });
  });
}

TEST(Network, RefusesBadViewsBeforeWriting) {
  Network network;
  const Value y = network.activation(network.input(), Activation::relu());
  const PreparedNetwork prepared = network.prepare({{1, 2}}, {y, y});
  const Tensor x(kFloat, {3, 2});
  const Tensor out(kFloat, {3, 2});
  EXPECT_TRUE(refuses([&] { prepared.forward({x}, {out}); }, "outputs has 1 entries"));
  EXPECT_TRUE(refuses([&] { prepared.forward({x}, {out, out}); }, "outputs[1] overlaps outputs[0]"));
  EXPECT_TRUE(refuses([&] { prepared.forward({x}, {out, x}); }, "outputs[1] overlaps inputs[0]"));
  EXPECT_TRUE(refuses([&] { prepared.forward({ConstView()}, {out, x}); }, "inputs[0]"));
  EXPECT_TRUE(out.untouched());
}

}  // namespace
}  // namespace retrograd::test
