// Concatenation along the channels, and slicing. Each is the other's gradient.
#pragma once

#include <algorithm>
#include <utility>

#include "network/layers/copy.h"
#include "network/layers/permute.h"
#include "network/layers/zeros.h"

namespace retrograd::network {

// A view of `count` places along any axis but the batch.
struct Slice {
  static const char* name() { return "slice"; }

  [[nodiscard]] Types results(const Checker& /*check*/, const Shapes& inputs) const {
    Shape shape = inputs[0];
    shape[axis] = count;
    return {{shape}};
  }

  [[nodiscard]] Strided view(const Shape& /*from*/, const Strided& input) const {
    return {input.strides, input.offset + first * input.strides[axis]};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const;

  int axis;
  Index first;
  Index count;
};

struct Concatenate {
  static const char* name() { return "concatenate"; }

  static Types results(const Checker& check, const Shapes& inputs) {
    Shape whole = inputs[0];
    whole[1] = 0;
    for (const Shape& part : inputs) {
      const Index before = std::exchange(whole[1], part[1]);
      if (part != whole) {
        check.fail("the parts ", inputs[0], " and ", part, " differ in more than their channels");
      }
      whole[1] = std::min(before + part[1], kMaxElements + 1);
    }
    return {{whole}};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const {
    Slice slice{1, 0, backward.input_shape()[1]};
    for (std::size_t i = 0; i < backward.input; ++i) {
      slice.first += backward.graph.shape(backward.node.inputs[i])[1];
    }
    const ValueId part = backward.add(slice, {backward.dy});
    if (after.scale.empty()) return part;
    const auto scale = after.scale.begin() + slice.first;
    return backward.add(Copy{{.scale = {scale, scale + slice.count}}}, {part});
  }

  [[nodiscard]] Concatenate followed_by(const Affine& next) const { return {after.then(next)}; }

  Affine after = {};
};

inline ValueId Slice::gradient(const Backward& backward) const {
  const Permute swap = Permute::swapping(1, axis, backward.input_shape().rank());
  const Shape whole = swap.reordered(backward.input_shape());
  std::vector<ValueId> parts;
  const auto pad = [&](Index places) {
    Shape shape = whole;
    shape[1] = places;
    if (places > 0) parts.push_back(backward.add(Zeros{shape}, {}));
  };
  pad(first);
  parts.push_back(backward.add(swap, {backward.dy}));
  pad(whole[1] - first - count);
  return backward.add(swap, {backward.add(Concatenate{}, parts)});
}

}  // namespace retrograd::network
