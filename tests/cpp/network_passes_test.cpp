// The passes on graphs that the public interface cannot build yet: views of any rank, and inner gradients.
#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "network/cpu/run.h"
#include "network/layers/activation.h"
#include "network/layers/add.h"
#include "network/layers/concatenate.h"
#include "network/layers/multiply.h"
#include "network/layers/permute.h"
#include "network/layers/reshape.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

using network::kBackward;
using network::kForward;
using network::ValueId;
using Names = std::vector<std::string>;

class Passes : public testing::Test {
 protected:
  ValueId input(const Shape& shape) { return graph_.add_input(kForward, shape); }

  template <class Kind>
  ValueId add(Kind layer, std::vector<ValueId> inputs) {
    return graph_.add_node(kForward, network::make_layer(std::move(layer)), std::move(inputs));
  }
  ValueId square(ValueId x) { return add(network::Multiply{}, {x, x}); }
  ValueId relu(ValueId x) { return add(network::Activate{Activation::relu()}, {x}); }

  void compile(ValueId output, const std::vector<ValueId>& wanted) {
    graph_.passes[kForward].outputs = {output};
    network::FilterStore filters(nullptr);
    executable_ = network::bind(network::compile(graph_, wanted, network::cpu_backend()), 1,
                                ConvAlgorithm::automatic, filters, nullptr);
  }

  [[nodiscard]] Names kernels(network::Direction direction) const {
    Names names;
    for (const network::Node& node : executable_.program.graph.passes[direction].nodes)
      names.emplace_back(node.layer->name());
    return names;
  }

  // On one image, from the pass's only input to its outputs, all in row-major order.
  std::vector<std::vector<float>> run(network::Direction direction, const std::vector<float>& given) {
    const network::Graph& graph = executable_.program.graph;
    const network::Pass& pass = graph.passes[direction];
    if (direction == kForward) tape_ = Buffer<std::byte>(executable_.program.tape_bytes);
    network::Batch batch{
        1, {ConstView(given.data(), network::as_image(graph.shape(pass.inputs[0])))}, {}, tape_.data()};
    std::vector<std::vector<float>> results;
    for (const ValueId output : pass.outputs) {
      const Shape shape = network::as_image(graph.shape(output));
      batch.outputs.emplace_back(results.emplace_back(element_count(shape)).data(), shape);
    }
    network::run(executable_, direction, batch, workspace_, nullptr);
    return results;
  }

 private:
  network::Graph graph_;
  network::Executable executable_;
  network::Workspace workspace_;
  Buffer<std::byte> tape_;
};

std::vector<float> counting(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

// ShuffleNet's shuffle of 6 channels goes through rank 5.
TEST_F(Passes, ViewsOfAnyRankHaveAGradient) {
  const ValueId x = input({1, 6, 1, 2});
  const ValueId split = add(network::Reshape{{1, 2, 3, 1, 2}}, {relu(x)});
  const ValueId turned = add(network::Permute::swapping(1, 2, 5), {split});
  const ValueId part = add(network::Slice{2, 1, 1}, {turned});
  compile(add(network::Reshape{{1, 3, 1, 2}}, {part}), {x});
  EXPECT_EQ(run(kForward, counting(12))[0], (std::vector<float>{6, 7, 8, 9, 10, 11}));
  EXPECT_EQ(run(kBackward, {1, 2, 3, 4, 5, 6})[0], (std::vector<float>{0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6}));
}

TEST_F(Passes, AKernelReadsAViewOfFiveAxesInAnyOrder) {
  const ValueId x = input({1, 2, 4, 1});
  const ValueId turned =
      add(network::Permute::swapping(2, 3, 5), {add(network::Reshape{{1, 2, 2, 2, 1}}, {x})});
  compile(add(network::Reshape{{1, 8}}, {relu(add(network::Add{}, {turned, turned}))}), {x});
  EXPECT_EQ(run(kForward, counting(8))[0], (std::vector<float>{0, 4, 2, 6, 8, 12, 10, 14}));
  EXPECT_EQ(run(kBackward, {9, 1, 2, 3, 4, 5, 6, 7})[0], (std::vector<float>{0, 4, 2, 6, 8, 12, 10, 14}));
}

TEST_F(Passes, ViewsMoveNothing) {
  const ValueId x = input({1, 4, 2, 3});
  const ValueId half = add(network::Slice{1, 2, 2}, {relu(x)});
  const ValueId turned = add(network::Permute::swapping(2, 3, 4), {half});
  compile(relu(add(network::Reshape{{1, 2, 3, 2}}, {turned})), {x});
  EXPECT_EQ(kernels(kForward), (Names{"copy", "copy"}));  // One for each ReLU.
  EXPECT_EQ(run(kForward, counting(24))[0],
            (std::vector<float>{12, 15, 13, 16, 14, 17, 18, 21, 19, 22, 20, 23}));
}

TEST_F(Passes, AReshapeThatStridesCannotExpressIsCopied) {
  const ValueId x = input({1, 2, 2, 2});
  compile(add(network::Reshape{{1, 8}}, {relu(x)}), {x});
  EXPECT_EQ(run(kForward, counting(8))[0], counting(8));
  EXPECT_EQ(run(kBackward, counting(8))[0], counting(8));
}

TEST_F(Passes, GiveTheGradientOfAnyValue) {
  const ValueId x = input({1, 2});
  const ValueId inner = square(x);
  compile(square(inner), {inner, x});
  EXPECT_EQ(run(kForward, {2, 3})[0], (std::vector<float>{16, 81}));
  EXPECT_EQ(run(kBackward, {1, 1}), (std::vector<std::vector<float>>{{8, 18}, {32, 108}}));
}

TEST_F(Passes, DeriveNothingBelowTheWantedValues) {
  const ValueId inner = square(square(input({1, 2})));
  compile(square(inner), {inner});
  EXPECT_EQ(kernels(kBackward), (Names{"copy", "multiply", "multiply"}));  // The copy is of the caller's dy.
}

TEST_F(Passes, FuseSumsAndActivationsInBothDirections) {
  const ValueId x = input({1, 8});
  const ValueId first = relu(square(x));
  compile(relu(add(network::Add{}, {square(first), first})), {x});
  for (const network::Direction direction : network::kDirections) {
    // A copy brings the input to our layout, and one carries the last gate.
    EXPECT_EQ(std::ranges::count(kernels(direction), "copy"), 1);
    EXPECT_EQ(kernels(direction).size(), direction == kForward ? 3 : 5);
  }
}

}  // namespace
}  // namespace retrograd::test
