// Cuts tensors of one shape and any strides into two-dimensional tiles. The columns run along the innermost
// axis of a leading operand. Where another operand's innermost axis differs, the rows run along that, so a
// tile reads whole cache lines of both.
#pragma once

#include <initializer_list>

#include "cpu/tiles/axes.h"
#include "cpu/tiles/block.h"

namespace retrograd::cpu {

struct Tile {
  Offsets origin;
  Extent extent;
};

class Tiling {
 public:
  // Operands are numbered by their place here; null is one that the call lacks. An operand whose size on an
  // axis is 1 stays put along it. Only the first `streamed` have a say in the choice of rows.
  Tiling(std::initializer_list<const ConstView*> operands, int leader, int streamed, Index tile_elements);

  [[nodiscard]] const Axis& rows() const { return rows_; }
  [[nodiscard]] const Axis& columns() const { return columns_; }

  // The largest tile, at first of about `tile_elements`. A planner may choose another.
  [[nodiscard]] Extent extent() const { return extent_; }
  void limit(Extent most);

  // Has one point for each tile.
  [[nodiscard]] Axes grid() const;
  [[nodiscard]] Tile tile_at(const Offsets& origin) const;

  // Whether kernels see an operand through a copy, and the scratch that this takes, in whole cache lines.
  [[nodiscard]] bool is_staged(int operand) const { return staged_[operand]; }
  [[nodiscard]] Index staging_bytes() const { return staging_bytes_; }

  [[nodiscard]] Block block(const Tile& tile, int operand) const;
  // Where a kernel finds an input, and where it puts an output, which `commit` then delivers.
  Rows read(const Tile& tile, int operand, std::byte* staging) const;
  Rows target(const Tile& tile, int operand, std::byte* staging) const;
  void commit(const Tile& tile, int operand, std::byte* staging) const;

 private:
  // Two more operands, whose offsets are a tile's first row and column.
  static constexpr int kRow = kMaxOperands - 2;
  static constexpr int kColumn = kMaxOperands - 1;

  std::array<const ConstView*, kRow> operands_{};
  std::array<bool, kRow> staged_{};
  std::array<Index, kRow> staging_offsets_{};
  Index staging_bytes_ = 0;
  Axes outer_;
  Axis rows_;
  Axis columns_;
  Extent extent_{};
};

}  // namespace retrograd::cpu
