#include "core/text.h"
#include "network/layers/copy.h"
#include "network/passes/passes.h"

namespace retrograd::network {
namespace {

// The graph takes any rank, but the public layers only 2 and 4.
void check_value(const Checker& check, const Shape& shape, Index batch) {
  check.shape("its result", shape);
  if ((shape.rank() != 2 && shape.rank() != 4) || elements_per_image(shape) == 0) {
    check.fail("its result is ", shape, ", but must be N x C x H x W or N x C, where only N may be 0");
  }
  if (shape[0] != batch) check.fail("its result is ", shape, ", but the first input's batch is ", batch);
}

}  // namespace

Graph build(const std::vector<Entry>& entries, const Shapes& input_shapes, const std::vector<int>& outputs) {
  std::vector<bool> needed(entries.size());
  for (const int output : outputs) needed[output] = true;
  for (std::size_t i = entries.size(); i-- > 0;) {
    for (const int input : entries[i].inputs) needed[input] = needed[input] || needed[i];
  }

  Graph graph;
  Pass& forward = graph.passes[kForward];
  std::vector<ValueId> values(entries.size());
  for (int i = 0; i < std::ssize(entries); ++i) {
    const Layer& layer = entries[i].layer;
    if (layer && !needed[i]) continue;
    const std::string label = concat("Network.", layer ? layer->name() : "input", " (layer ", i, ")");
    const Checker check(label.c_str());
    std::vector<ValueId> inputs;
    for (const int input : entries[i].inputs) inputs.push_back(values[input]);
    values[i] = layer ? graph.add_node(kForward, layer, std::move(inputs), i, check)
                      : graph.add_input(kForward, input_shapes[forward.inputs.size()]);
    check_value(check, graph.shape(values[i]), input_shapes.front()[0]);
  }
  // Each output is a copy, so that no layer writes into the caller's layout. Only channels last can a
  // convolution give equal windows equal results (cpu/conv/plan/repeats.h).
  for (const int output : outputs) {
    forward.outputs.push_back(graph.add_node(kForward, make_layer(Copy{}), {values[output]}, output));
  }
  return graph;
}

}  // namespace retrograd::network
