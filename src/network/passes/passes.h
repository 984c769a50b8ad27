// From the layers that a user added to a program, in the order of these functions. Once the backward pass is
// derived, each treats it just like the forward one.
#pragma once

#include <functional>
#include <span>

#include "network/program.h"

namespace retrograd::network {

// One call of a method of Network. Its inputs are earlier entries of the list, and an input has no layer.
struct Entry {
  Layer layer;
  std::vector<int> inputs;
};

// All that the passes need to know of the kernels and the machine.
struct Backend {
  std::function<Index(const Type&)> bytes_of;
  std::function<bool(const Node&)> needs_channels_last;
  // So many weights no longer wait in a core's cache for the next image.
  Index heavy_weights;
};

// Returns the forward pass that computes the entries in `outputs`. Checks every shape.
Graph build(const std::vector<Entry>& entries, const Shapes& input_shapes, const std::vector<int>& outputs);

// Moves each scale and shift into the layer before it, or makes it a copy. Reads the batch norms' values.
void fold(Graph& graph);

// Derives the backward pass, from a gradient for each output to one for each of the `wanted` values.
void differentiate(Graph& graph, std::span<const ValueId> wanted);

// Turns each sum, activation and gate into the store of another node, so that it costs no pass over memory.
void fuse(Graph& graph);

// Chooses the strides of each value. Views become placements, with copies where strides cannot express them.
void lay_out(Program& program, const Backend& backend);

// Cuts each pass into stages.
void schedule(Program& program, const Backend& backend);

// Gives each owner an allocation. Those that are never alive together share memory.
void place(Program& program, const Backend& backend);

// All of these, after `build`.
inline Program compile(Graph graph, std::span<const ValueId> wanted, const Backend& backend) {
  for (Type& type : graph.values) type.shape[0] = 1;
  fold(graph);
  differentiate(graph, wanted);
  fuse(graph);
  Program program{std::move(graph)};
  lay_out(program, backend);
  schedule(program, backend);
  place(program, backend);
  return program;
}

}  // namespace retrograd::network
