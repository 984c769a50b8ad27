#include <map>
#include <utility>

#include "network/layers/copy.h"
#include "network/passes/passes.h"

namespace retrograd::network {

void fold(Graph& graph) {
  const std::vector<int> readers = graph.count_readers();
  std::vector<Node>& nodes = graph.passes[kForward].nodes;
  std::map<ValueId, std::size_t> producers;
  for (Node& node : std::exchange(nodes, {})) {
    if (const std::optional<Affine> affine = node.layer->affine()) {
      const ValueId x = node.inputs[0];
      const bool is_private = producers.contains(x) && readers[x] == 1;
      if (const Layer folded = is_private ? nodes[producers[x]].layer->followed_by(*affine) : nullptr) {
        nodes[producers[x]].layer = folded;
        nodes[producers[x]].results[0] = node.results[0];
        producers[node.results[0]] = producers[x];
        continue;
      }
      node.layer = make_layer(Copy{*affine});
    }
    producers[node.results[0]] = nodes.size();
    nodes.push_back(std::move(node));
  }
}

}  // namespace retrograd::network
