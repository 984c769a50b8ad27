// The sum of two values of one shape.
#pragma once

#include "network/layer.h"

namespace retrograd::network {

struct Add {
  static const char* name() { return "add"; }

  static Types results(const Checker& check, const Shapes& inputs) {
    if (inputs[0] != inputs[1]) check.fail("a is ", inputs[0], ", but b is ", inputs[1]);
    return {{inputs[0]}};
  }

  static ValueId gradient(const Backward& backward) { return backward.dy; }

  static Store store(const Node& node, std::size_t input) { return {.add = node.inputs[1 - input]}; }
};

}  // namespace retrograd::network
