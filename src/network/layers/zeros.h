// The gradient of what no output depends on.
#pragma once

#include "network/layer.h"

namespace retrograd::network {

struct Zeros {
  static const char* name() { return "zeros"; }
  [[nodiscard]] Types results(const Checker& /*check*/, const Shapes& /*inputs*/) const { return {{shape}}; }

  Shape shape;
};

}  // namespace retrograd::network
