// A network as its user wrote it. From here it goes through fusion.h (steps), schedule.h (the instructions of
// both passes) and memory.h (their buffers), and run.h executes the result.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "problem/conv.h"
#include "retrograd/network.h"

namespace retrograd::network {

struct Input {
  int number;
  std::optional<int> gradient;  // Its number among the inputs that have one.
};
// A linear layer is a 1x1 convolution of values that have no H and W.
struct Conv {
  ConstView filter;
  std::optional<ConstView> bias;
  ConvOptions options;
  bool is_linear;
};
struct BatchNorm {
  BatchNormParameters parameters;
  std::optional<ConstView> bias;
  double epsilon;
};
struct Add {};
struct Multiply {};
struct Concatenate {};
struct Flatten {};
struct MaxPool {
  PoolOptions options;
};
struct AveragePool {
  PoolOptions options;
};
struct AdaptivePool {
  HeightWidth size;
};
struct Resample {
  std::optional<HeightWidth> size;
  ResampleOptions options;
};

using Layer = std::variant<Input, Conv, BatchNorm, Activation, Add, Multiply, Concatenate, Flatten, MaxPool,
                           AveragePool, AdaptivePool, Resample>;

// A node's inputs are earlier nodes.
struct Node {
  Layer layer;
  std::vector<int> inputs;
};

// The name of the method that adds it.
const char* name_of(const Layer& layer);

// Checks what does not depend on the shapes of the values.
Layer validate_layer(Layer layer);

// A shape for each node that `wanted` depend on, and none for the rest. Checks all that is left to check.
using Shapes = std::vector<std::optional<Shape>>;
Shapes infer_shapes(const std::vector<Node>& nodes, const std::vector<Shape>& input_shapes,
                    const std::vector<int>& wanted);

// N x C becomes N x C x 1 x 1.
inline Shape as_image(const Shape& shape) {
  return shape.rank() == 2 ? Shape{shape[0], shape[1], 1, 1} : shape;
}

inline Shape with_batch(Shape shape, Index batch) {
  shape[0] = batch;
  return shape;
}

}  // namespace retrograd::network
