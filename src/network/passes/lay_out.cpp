#include <algorithm>
#include <map>
#include <utility>

#include "network/layers/copy.h"
#include "network/passes/passes.h"

namespace retrograd::network {
namespace {

// Whether each pixel's channels are neighbours, and all pixels are evenly spaced.
bool is_channels_last(const Shape& shape, const Strides& strides) {
  std::optional<Index> expected;
  for (int axis = shape.rank() - 1; axis > 1; --axis) {
    if (shape[axis] == 1) continue;
    if (expected && strides[axis] != *expected) return false;
    expected = strides[axis] * shape[axis];
  }
  return shape[1] == 1 || strides[1] == 1;
}

class Layouts {
 public:
  Layouts(Program& program, const Backend& backend)
      : graph_(program.graph), placements_(program.placements), backend_(backend) {
    for (ValueId value = 0; value < std::ssize(graph_.values); ++value) placements_.push_back({value});
  }

  void lay_out(Direction direction) {
    direction_ = direction;
    Pass& pass = graph_.passes[direction];
    for (Node& node : std::exchange(pass.nodes, {})) {
      origin_ = node.origin;
      if (node.layer->is_view()) {
        add_view(node);
      } else {
        add_kernel(std::move(node));
      }
    }
    if (direction == kForward) keep_inputs();
    // A kernel writes to the caller if nothing else needs its result, since we do not know those strides.
    const std::vector<int> readers = graph_.count_readers();
    for (ValueId& output : pass.outputs) {
      const bool is_computed =
          std::ranges::any_of(pass.nodes, [&](const Node& node) { return node.results[0] == output; });
      const auto sharers = std::ranges::count(placements_, output, &Placement::owner);
      if (!is_computed || readers[output] > 1 || sharers > 1) output = copy(output, Layout::channels_last);
      placements_[output].strided.reset();
    }
  }

 private:
  void add_kernel(Node node) {
    if (backend_.needs_channels_last(node)) {
      for (ValueId& input : node.inputs) {
        if (graph_.values[input].element == Element::float32) input = channels_last(input);
      }
    }
    // A store steps evenly from row to row, which a view of more than four axes may not allow.
    if (node.store.add && graph_.shape(*node.store.add).rank() > 4)
      node.store.add = channels_last(*node.store.add);
    own(node.results[0], Layout::channels_last);
    graph_.passes[direction_].nodes.push_back(std::move(node));
  }

  // Places a view in its input's memory. Where no strides can express it there, the input is copied first:
  // a row-major copy allows any view.
  void add_view(const Node& node) {
    const Shape shape = graph_.shape(node.inputs[0]);
    const auto view_of = [&](const Strided& strided) { return node.layer->view(shape, strided); };
    ValueId base = node.inputs[0];
    if (!placements_[base].strided || !view_of(*placements_[base].strided)) {
      const bool fits = view_of({packed_strides(shape, Layout::channels_last)}).has_value();
      base = fits && !placements_[base].strided ? channels_last(base) : copy(base, Layout::channels_first);
    }
    placements_[node.results[0]] = {placements_[base].owner, view_of(*placements_[base].strided)};
  }

  // The backward pass cannot read what the caller gave to the forward one.
  void keep_inputs() {
    const std::vector<ValueId>& given = graph_.passes[kForward].inputs;
    for (Node& node : graph_.passes[kBackward].nodes) {
      for (ValueId& input : node.inputs) {
        if (std::ranges::count(given, input) > 0) input = channels_last(input);
      }
    }
  }

  // Returns the value itself, or a copy that all its readers share.
  ValueId channels_last(ValueId value) {
    const std::optional<Strided> strided = placements_[value].strided;
    if (strided && is_channels_last(graph_.shape(value), strided->strides)) return value;
    if (!copies_.contains(value)) copies_[value] = copy(value, Layout::channels_last);
    return copies_[value];
  }

  ValueId copy(ValueId value, Layout layout) {
    const ValueId result = graph_.add_node(direction_, make_layer(Copy{}), {value}, origin_);
    placements_.push_back({result});
    own(result, layout);
    return result;
  }

  void own(ValueId value, Layout layout) {
    placements_[value].strided = {packed_strides(graph_.shape(value), layout)};
  }

  Graph& graph_;
  std::vector<Placement>& placements_;
  const Backend& backend_;
  std::map<ValueId, ValueId> copies_;
  Direction direction_ = kForward;
  int origin_ = 0;
};

}  // namespace

void lay_out(Program& program, const Backend& backend) {
  Layouts layouts(program, backend);
  for (const Direction direction : kDirections) layouts.lay_out(direction);
}

}  // namespace retrograd::network
