// The product of two values, of which one may be N x C x 1 x 1. Each factor is kept for the other's gradient.
#pragma once

#include "network/layer.h"

namespace retrograd::network {

// The product of two images, summed over the pixels.
struct MultiplyAndSum {
  static const char* name() { return "multiply and sum"; }
  static Types results(const Checker& /*check*/, const Shapes& inputs) {
    return {{Shape{inputs[0][0], inputs[0][1], 1, 1}}};
  }
};

struct Multiply {
  static const char* name() { return "multiply"; }

  static Types results(const Checker& check, const Shapes& inputs) {
    const auto covers = [](const Shape& large, const Shape& small) {
      return small == large || (large.rank() == 4 && small == Shape{large[0], large[1], 1, 1});
    };
    if (covers(inputs[0], inputs[1])) return {{inputs[0]}};
    if (covers(inputs[1], inputs[0])) return {{inputs[1]}};
    check.fail("a is ", inputs[0], " and b is ", inputs[1], ", but they must match, or one be N x C x 1 x 1");
  }

  static ValueId gradient(const Backward& backward) {
    const std::vector<ValueId> factors{backward.dy, backward.node.inputs[1 - backward.input]};
    const bool is_broadcast = backward.input_shape() != backward.graph.shape(backward.dy);
    return is_broadcast ? backward.add(MultiplyAndSum{}, factors) : backward.add(Multiply{}, factors);
  }
};

}  // namespace retrograd::network
