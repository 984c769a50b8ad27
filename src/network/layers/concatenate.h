// Concatenation along the channels. Its gradients are slices.
#pragma once

#include <algorithm>
#include <utility>

#include "network/layers/copy.h"
#include "network/layers/slice.h"

namespace retrograd::network {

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

}  // namespace retrograd::network
