#include <algorithm>
#include <map>

#include "network/layers/add.h"
#include "network/layers/zeros.h"
#include "network/passes/passes.h"

namespace retrograd::network {

void differentiate(Graph& graph, std::span<const ValueId> wanted) {
  const Pass& forward = graph.passes[kForward];
  // Whether a value's gradient is wanted, or leads to one that is.
  std::vector<bool> is_needed(graph.values.size());
  for (const ValueId value : wanted) is_needed[value] = true;
  for (const Node& node : forward.nodes) {
    if (std::ranges::any_of(node.inputs, [&](ValueId input) { return bool{is_needed[input]}; })) {
      is_needed[node.results[0]] = true;
    }
  }

  // Each reader of a value contributes a term to its gradient. A term is added at once, so that `fuse` can
  // merge the sum into the node that computed it.
  std::map<ValueId, ValueId> gradients;
  const auto contribute = [&](ValueId value, ValueId term, int origin) {
    const auto [sum, is_first] = gradients.try_emplace(value, term);
    if (!is_first) sum->second = graph.add_node(kBackward, make_layer(Add{}), {sum->second, term}, origin);
  };
  for (const ValueId output : forward.outputs) {
    const ValueId dy = graph.add_input(kBackward, graph.shape(output));
    if (is_needed[output]) contribute(output, dy, 0);
  }
  for (auto node = forward.nodes.rbegin(); node != forward.nodes.rend(); ++node) {
    if (!gradients.contains(node->results[0])) continue;
    for (std::size_t i = 0; i < node->inputs.size(); ++i) {
      if (!is_needed[node->inputs[i]]) continue;
      const ValueId term = node->layer->gradient({graph, *node, i, gradients[node->results[0]]});
      contribute(node->inputs[i], term, node->origin);
    }
  }
  for (const ValueId value : wanted) {
    if (!gradients.contains(value)) {
      gradients[value] = graph.add_node(kBackward, make_layer(Zeros{graph.shape(value)}), {});
    }
    graph.passes[kBackward].outputs.push_back(gradients[value]);
  }
}

}  // namespace retrograd::network
