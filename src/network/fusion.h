// Layers become steps. A step is one pass over memory: a layer that gathers, and then what can happen to each
// result on its way to the store,
//
//   value = activation(layer(inputs) * scale + bias + residual)
//
// A layer that finds no step to join starts one that copies, which is a concatenation of a single part.
#pragma once

#include "network/graph.h"

namespace retrograd::network {

struct Step {
  template <class Kind>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Kind>(layer);
  }

  // Never a BatchNorm, an Activation or an Add. Of a product's inputs, only the second may be broadcast.
  Layer layer;
  // Earlier steps.
  std::vector<int> inputs;
  // 1 x C x H x W.
  Shape shape;

  // Empty, or one per channel. Only a Conv and a Concatenate have them.
  std::vector<double> scale = {};
  std::vector<double> bias = {};
  std::optional<int> residual = {};
  std::optional<Activation> activation = {};

  // This step copies to the caller's output with that number, and nothing reads it.
  std::optional<int> output = {};
};

// Reads the values of the batch norms and the biases.
std::vector<Step> fuse(const std::vector<Node>& nodes, const Shapes& shapes, const std::vector<int>& outputs);

}  // namespace retrograd::network
