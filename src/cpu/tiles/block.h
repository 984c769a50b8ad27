// Two-dimensional pieces of a tensor. Kernels take only rows of adjacent elements; any other strides reach
// them through a copy of one tile.
#pragma once

#include <cstddef>

#include "core/index.h"

namespace retrograd::cpu {

struct Extent {
  Index rows;
  Index columns;
};

// Strides count elements.
struct Block {
  std::byte* data;
  Index row_stride;
  Index column_stride;
};

// A block whose columns are adjacent.
struct Rows {
  std::byte* data = nullptr;
  Index stride = 0;

  template <class T>
  [[nodiscard]] T* row(Index index) const {
    return reinterpret_cast<T*>(data) + index * stride;
  }
  [[nodiscard]] Block block() const { return {data, stride, 1}; }
};

// Blocks serve inputs and outputs alike, so they drop the const. Nothing writes to an input.
inline std::byte* address_of(const ConstView& view, Index offset) {
  return static_cast<std::byte*>(const_cast<void*>(view.data())) + offset * element_size(view.dtype());
}

// Copies the bits of 2-byte or 4-byte elements. Plain copies, broadcasts and transpositions use vectors.
void copy_block(const Block& from, const Block& to, Extent extent, DType dtype);

struct ElementwiseTile {
  Rows dy;
  Rows x;
  Rows dx;
  Extent extent;
};

}  // namespace retrograd::cpu
