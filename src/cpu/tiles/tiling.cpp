#include "cpu/tiles/tiling.h"

#include <algorithm>

#include "core/buffer.h"

namespace retrograd::cpu {
namespace {

// A tile that is transposed has at least this many rows: a few cache lines of each column.
constexpr Index kTransposedRows = 64;
// Tiles start on whole vectors of any type.
constexpr Index kAlignment = 32;

Axis in_steps_of(Index step, Axis axis, int counter) {
  axis.size = ceil_div(axis.size, step);
  axis.strides[counter] = 1;
  for (Index& stride : axis.strides) stride *= step;
  return axis;
}

Index piece_of(Index size, Index most) {
  return size <= most ? size : even_piece(size, most, most >= kAlignment ? kAlignment : 1);
}

}  // namespace

Tiling::Tiling(std::initializer_list<const ConstView*> operands, int leader, int streamed,
               Index tile_elements) {
  std::copy(operands.begin(), operands.end(), operands_.begin());
  const Shape& shape = operands_[leader]->shape();
  for (int position = shape.rank() - 1; position >= 0; --position) {
    Axis axis{.size = shape[position]};
    for (int operand = 0; operand < std::ssize(operands); ++operand) {
      const ConstView* view = operands_[operand];
      if (view != nullptr && view->shape()[position] > 1) axis.strides[operand] = view->strides()[position];
    }
    outer_.add(axis);
  }
  outer_.simplify(leader);

  int across = 0;
  for (int operand = 0; operand < streamed && across == 0; ++operand) {
    if (outer_.rank() > 1 && outer_[0].strides[operand] != 0) across = outer_.innermost(operand);
  }
  rows_ = outer_.take(std::max(across, 1));
  columns_ = outer_.take(0);
  for (int operand = 0; operand < streamed; ++operand) {
    staged_[operand] = operands_[operand] != nullptr && columns_.size > 1 && columns_.strides[operand] != 1;
  }
  const Index least_rows = across > 0 ? std::min(rows_.size, kTransposedRows) : 1;
  const Index columns = piece_of(columns_.size, tile_elements / least_rows);
  limit({std::max<Index>(tile_elements / columns, least_rows), columns});
}

void Tiling::limit(Extent most) {
  extent_ = {piece_of(rows_.size, most.rows), piece_of(columns_.size, most.columns)};
  staging_bytes_ = 0;
  for (int operand = 0; operand < kRow; ++operand) {
    if (!staged_[operand]) continue;
    staging_offsets_[operand] = staging_bytes_;
    staging_bytes_ +=
        round_up(extent_.rows * extent_.columns * element_size(operands_[operand]->dtype()), kCacheLine);
  }
}

Axes Tiling::grid() const {
  Axes grid;
  grid.add(in_steps_of(extent_.columns, columns_, kColumn));
  grid.add(in_steps_of(extent_.rows, rows_, kRow));
  for (int position = 0; position < outer_.rank(); ++position) grid.add(outer_[position]);
  return grid;
}

Tile Tiling::tile_at(const Offsets& origin) const {
  return {origin,
          {std::min(extent_.rows, rows_.size - origin[kRow]),
           std::min(extent_.columns, columns_.size - origin[kColumn])}};
}

Block Tiling::block(const Tile& tile, int operand) const {
  return {address_of(*operands_[operand], tile.origin[operand]), rows_.strides[operand],
          columns_.strides[operand]};
}

Rows Tiling::target(const Tile& tile, int operand, std::byte* staging) const {
  if (operands_[operand] == nullptr) return {};
  if (staged_[operand]) return {staging + staging_offsets_[operand], tile.extent.columns};
  return {block(tile, operand).data, rows_.strides[operand]};
}

Rows Tiling::read(const Tile& tile, int operand, std::byte* staging) const {
  const Rows rows = target(tile, operand, staging);
  if (staged_[operand]) {
    copy_block(block(tile, operand), rows.block(), tile.extent, operands_[operand]->dtype());
  }
  return rows;
}

void Tiling::commit(const Tile& tile, int operand, std::byte* staging) const {
  if (!staged_[operand]) return;
  copy_block(target(tile, operand, staging).block(), block(tile, operand), tile.extent,
             operands_[operand]->dtype());
}

}  // namespace retrograd::cpu
