// The checks that several layers make.
#pragma once

#include <string_view>

#include "network/layer.h"

namespace retrograd::network {

// Runs an operator's validation, whose errors then carry the layer's name.
template <class Validate>
auto renaming_errors(const Checker& check, const Validate& validate) {
  try {
    return validate();
  } catch (const InvalidArgument& error) {
    const std::string_view message = error.what();
    check.fail(message.substr(message.find(": ") + 2));
  }
}

inline void check_per_channel(const Checker& check, const Argument& argument, Index channels) {
  check.view(argument);
  if (argument && argument->shape() != Shape{channels}) {
    check.fail(argument.name(), " is ", argument->shape(), ", but must have one axis of ", channels,
               " values");
  }
}

inline Shape checked_image(const Checker& check, const Shape& x) {
  if (x.rank() != 4) check.fail("x is ", x, ", but must be N x C x H x W");
  return x;
}

}  // namespace retrograd::network
