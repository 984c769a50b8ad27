// What runs a node on the CPU. Every kernel hands its sums to the convolution engine's epilogue, so any node
// can carry any store.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cpu/conv/epilogue.h"
#include "network/cpu/filters.h"
#include "network/graph.h"

namespace retrograd::network {

// One call of a kernel. The views have four axes, unless `as_image` could not give them that. Only a copy or
// a concatenation gets such a source.
struct Operands {
  Index images;
  std::span<const ConstView> sources;
  std::byte* record;  // The one that the layer itself writes or reads, if any.
  const cpu::conv::Epilogue& epilogue;
  Executor* executor;
};

struct Kernel {
  std::string name;
  std::function<void(const Operands&)> run;
  std::vector<float> bias = {};  // For the epilogue. Empty, or one per channel.
};

// A node, and all that its kernel may depend on.
struct Binding {
  // Of one image, with four axes.
  [[nodiscard]] Shape input(std::size_t i = 0) const { return as_image(graph.shape(node.inputs[i])); }
  [[nodiscard]] Shape result() const { return as_image(graph.shape(node.results[0])); }

  const Graph& graph;
  const Node& node;
  Index images;       // How many a call will usually have.
  bool follows_relu;  // Whether a ReLU, or its gate, has left zeros in the first input.
  ConvAlgorithm algorithm;
  FilterStore& filters;
  Executor* executor;
};

}  // namespace retrograd::network
