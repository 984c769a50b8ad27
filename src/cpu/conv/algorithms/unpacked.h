// What the unpacked algorithm shares with its shortcut for a filter that covers its input.
#pragma once

#include <vector>

#include "cpu/conv/layer.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {

bool covers_its_input(const Layer& layer);
// Whether it is depthwise too, so that each target is one weight times one source.
bool is_one_product_each(const Layer& layer);
// So many rows of the filter are summed from zero.
Index unpacked_chunk(const Layer& layer);

// The product with its operands exchanged: vectors of the filter's rows on the left, where they lie, and dy
// on the right, as [source channel][pixel]. It gives a window for each pixel.
class UnpackedProduct {
 public:
  // Memory holds `held_rows` rows of the filter at a time, each of at most `vectors`.
  UnpackedProduct(const Layer& layer, Index pixels, Index row_step, Index held_rows, Index vectors);

  [[nodiscard]] Range all_chunks() const { return {0, chunks_.size()}; }
  void run(const float* filter, const float* dy, float* windows, Index window_step,
           const matmul::Part& part) const;

 private:
  matmul::Tile tile_;
  Panels panels_;
  matmul::BlockSizes sizes_;
  Index depth_;
  matmul::Chunks chunks_;
  std::vector<Index> offsets_;  // Of each vector, in a row of the filter and in a window.
};

}  // namespace retrograd::cpu::conv
