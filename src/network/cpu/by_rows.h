// The frame of a kernel that works pixel by pixel: it fills a piece of a row, and the epilogue does the rest.
#pragma once

#include "network/cpu/kernel.h"

namespace retrograd::network {

// Some pixels of one row of the result, and where their sums go.
struct RowPiece {
  [[nodiscard]] cpu::conv::Tensor source(std::size_t i) const {
    return cpu::conv::Tensor(operands.sources[i]);
  }

  const Operands& operands;
  cpu::conv::Box box;
  cpu::conv::Patch sums;
};

Kernel by_rows(const Binding& binding, std::function<void(const RowPiece&)> fill);

}  // namespace retrograd::network
