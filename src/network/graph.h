// A network as data: typed values, and for each of its two passes a list of nodes that compute them.
// The functions in passes/passes.h rewrite it, and nothing here knows a kernel or a machine.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/checker.h"
#include "retrograd/activation.h"

namespace retrograd::network {

// An index into Graph::values.
using ValueId = int;

// All but the first are records: a forward node writes them for a backward one, in a format of the back
// end's.
enum class Element : std::uint8_t {
  float32,
  active_bit,  // On which side of its corners an activation was.
  slope,       // An activation's derivative.
  winner,      // Which element of its window a maximum was.
};

// Of any rank. Axis 0 is the batch.
struct Type {
  Shape shape;
  Element element = Element::float32;
};

// What happens to a node's result on its way to memory: first the sum, then the activation or the gate.
struct Store {
  struct Slopes {
    Activation function;
    ValueId record;
  };

  std::optional<ValueId> add = {};
  std::optional<Slopes> activation = {};  // Applies the function, and writes the record.
  std::optional<Slopes> gate = {};        // Multiplies by the slopes in the record.
};

// A plain struct from layers/, with its rules. See layer.h.
class Rules;
using Layer = std::shared_ptr<const Rules>;

struct Node {
  // With those of the store.
  [[nodiscard]] std::vector<ValueId> reads() const;
  [[nodiscard]] std::vector<ValueId> writes() const;

  Layer layer;
  std::vector<ValueId> inputs;
  // A tensor, and then any records.
  std::vector<ValueId> results = {};
  // The number of the user's layer that it computes or differentiates.
  int origin = 0;
  Store store = {};
};

// The caller holds the inputs and the outputs. A node comes after those that it reads.
struct Pass {
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<Node> nodes;
};

enum Direction : std::uint8_t { kForward, kBackward };
inline constexpr std::array kDirections{kForward, kBackward};

struct Graph {
  ValueId add_value(const Type& type);
  ValueId add_input(Direction direction, const Shape& shape);
  // Appends a node, and returns its tensor. Its layer's shape rule reports to `check`.
  ValueId add_node(Direction direction, Layer layer, std::vector<ValueId> inputs, int origin = 0,
                   const Checker& check = Checker("Network.prepare"));

  [[nodiscard]] Shape shape(ValueId value) const { return values[value].shape; }
  // For each value. An output counts as a reader.
  [[nodiscard]] std::vector<int> count_readers() const;

  std::vector<Type> values;
  // The backward pass may read any value of the forward one.
  std::array<Pass, 2> passes;
};

// N x C x H x W. Missing axes have size 1, and with more than four, all between C and the last count as H.
inline Shape as_image(const Shape& shape) {
  Shape image{1, 1, 1, 1};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    image[axis < 3 ? axis : axis + 1 < shape.rank() ? 2 : 3] *= shape[axis];
  }
  return image;
}

// The same for a view. One whose rows would not be evenly spaced is returned as it is.
ConstView as_image(const ConstView& view);

inline Shape with_batch(Shape shape, Index batch) {
  shape[0] = batch;
  return shape;
}

inline Index elements_per_image(const Shape& shape) { return element_count(with_batch(shape, 1)); }

}  // namespace retrograd::network
