// How a product is cut up to fit the registers and the caches. Only `chunk_depth` has a say in the bits, and
// it follows from the tile and the depth alone.
#pragma once

#include "cpu/caches.h"
#include "cpu/matmul/tile.h"

namespace retrograd::cpu::matmul {

// The right operand: `matrices` of `depth` x `columns` that are used in turn, such as the groups of a
// convolution.
struct RightSizes {
  Index depth;
  Index columns;
  Index matrices = 1;
};

struct BlockSizes {
  BlockSizes(const Tile& tile, const RightSizes& right, const Caches& caches);

  // First level: so many rows of a panel stay there while all rows of the left operand pass.
  Index chunk_depth;
  // Second level: whether the right operand is too large to stay there, so that the tile must prefetch it.
  bool right_exceeds_cache;
  // Registers: whether the sums are too short to pay for setting up a tile. Each tile then takes all panels
  // in turn, so it is set up once, and its rows reach memory whole.
  bool joins_panels;
};

}  // namespace retrograd::cpu::matmul
