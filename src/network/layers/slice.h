// A view of `count` places along any axis but the batch.
#pragma once

#include "network/layer.h"

namespace retrograd::network {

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

}  // namespace retrograd::network
