// Every operator and convolution algorithm behind one signature, for the promises that they all make.
#pragma once

#include <ostream>
#include <vector>

#include "retrograd/executor.h"
#include "support/tensor.h"

namespace retrograd::test {

// Each works on square maps with a side of any multiple of 4, and gives a shifted result for a shifted map.
struct Operator {
  [[nodiscard]] Shape dy_shape(Index batch, Index side) const {
    return {batch, dy_channels, side * dy_halves / 2, side * dy_halves / 2};
  }
  [[nodiscard]] Shape dx_shape(Index batch, Index side) const { return {batch, dx_channels, side, side}; }

  const char* name;
  // x has dx's shape.
  void (*run)(const ConstView& dy, const ConstView& x, const View& dx, Executor* executor);
  // Twice the ratio of dy's side to dx's.
  Index dy_halves = 2;
  Index dy_channels = 16;
  Index dx_channels = 16;
};

const std::vector<Operator>& all_operators();

std::ostream& operator<<(std::ostream& stream, const Operator& op);

// Small integers in dy and x.
struct Operands {
  Operands(const Operator& op, DType dtype, Layout layout, Index batch = 2, Index side = 12);

  Tensor dy;
  Tensor x;
  Tensor dx;
};

}  // namespace retrograd::test
