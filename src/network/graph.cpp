#include "network/graph.h"

#include <utility>

#include "network/layer.h"

namespace retrograd::network {

std::vector<ValueId> Node::reads() const {
  std::vector<ValueId> values = inputs;
  if (store.add) values.push_back(*store.add);
  if (store.gate) values.push_back(store.gate->record);
  return values;
}

std::vector<ValueId> Node::writes() const {
  std::vector<ValueId> values = results;
  if (store.activation) values.push_back(store.activation->record);
  return values;
}

ValueId Graph::add_value(const Type& type) {
  values.push_back(type);
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_input(Direction direction, const Shape& shape) {
  return passes[direction].inputs.emplace_back(add_value({shape}));
}

ValueId Graph::add_node(Direction direction, Layer layer, std::vector<ValueId> inputs, int origin,
                        const Checker& check) {
  Shapes shapes;
  for (const ValueId input : inputs) shapes.push_back(shape(input));
  std::vector<ValueId> results;
  for (const Type& type : layer->results(check, shapes)) results.push_back(add_value(type));
  passes[direction].nodes.push_back({std::move(layer), std::move(inputs), results, origin});
  return results.front();
}

std::vector<int> Graph::count_readers() const {
  std::vector<int> readers(values.size());
  for (const Pass& pass : passes) {
    for (const ValueId output : pass.outputs) ++readers[output];
    for (const Node& node : pass.nodes) {
      for (const ValueId value : node.reads()) ++readers[value];
    }
  }
  return readers;
}

ConstView as_image(const ConstView& view) {
  const int rank = view.rank();
  Strides strides{view.strides()[0], view.strides()[1], 1, rank > 3 ? view.strides()[rank - 1] : 1};
  Index rows = 1;
  for (int axis = rank > 3 ? rank - 2 : rank - 1; axis >= 2; rows *= view.shape()[axis--]) {
    if (rows == 1) strides[2] = view.strides()[axis];
    if (view.shape()[axis] > 1 && view.strides()[axis] != rows * strides[2]) return view;
  }
  return {view.data(), view.dtype(), as_image(view.shape()), strides};
}

}  // namespace retrograd::network
