// Views that give each image another shape, and keep the row-major order of its elements.
#pragma once

#include "network/layer.h"

namespace retrograd::network {

struct Reshape {
  static const char* name() { return "reshape"; }

  [[nodiscard]] Types results(const Checker& /*check*/, const Shapes& inputs) const {
    return {{with_batch(shape, inputs[0][0])}};
  }

  // From the innermost axis outward, each new axis takes its elements from an evenly spaced run of the old.
  [[nodiscard]] std::optional<Strided> view(const Shape& from, const Strided& input) const {
    Strided result{with_batch(shape, input.strides[0]), input.offset};
    int old_axis = from.rank();
    Index run = 1;
    Index stride = 1;
    for (int axis = shape.rank() - 1; axis > 0; --axis) {
      while (run % shape[axis] != 0) {
        if (from[--old_axis] == 1) continue;
        if (run == 1) stride = input.strides[old_axis];
        if (input.strides[old_axis] != run * stride) return std::nullopt;
        run *= from[old_axis];
      }
      result.strides[axis] = stride;
      stride *= shape[axis];
      run /= shape[axis];
    }
    return result;
  }

  static ValueId gradient(const Backward& backward) {
    return backward.add(Reshape{backward.input_shape()}, {backward.dy});
  }

  Shape shape;
};

struct Flatten {
  static const char* name() { return "flatten"; }

  static Reshape of(const Shape& x) { return {{x[0], elements_per_image(x)}}; }
  static Types results(const Checker& /*check*/, const Shapes& inputs) { return {{of(inputs[0]).shape}}; }
  static std::optional<Strided> view(const Shape& from, const Strided& input) {
    return of(from).view(from, input);
  }
  static ValueId gradient(const Backward& backward) { return Reshape::gradient(backward); }
};

}  // namespace retrograd::network
