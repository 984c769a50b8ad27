#include "cpu/matmul/packed.h"

#include <cstring>

#include "cpu/tiles/block.h"

namespace retrograd::cpu::matmul {

Index packed_bytes(const Tile& tile, const Panels& panels, Index depth) {
  return panels.all_columns() * round_up(depth, tile.depth_group) * size_of(tile.element);
}

PackedMatrix pack(const Tile& tile, const Matrix& from, const Panels& panels, Range some, void* to) {
  const Index bytes = size_of(tile.element);
  const DType same_size = bytes == 4 ? DType::float32 : DType::float16;  // Only bits are copied.
  const Index together = tile.depth_group;
  const Index depth = round_up(from.depth, together);
  auto* const matrix = static_cast<std::byte*>(const_cast<void*>(from.data));
  for (Index i = some.begin; i < some.end && depth > 0; ++i) {
    const Panel& panel = panels[i];
    const Index columns = panel.vectors * tile.lanes;
    std::byte* const target =
        static_cast<std::byte*>(to) + packed_offset(panel, 0, depth, tile.lanes) * bytes;
    if (panel.columns.size() < columns || from.depth < depth) std::memset(target, 0, depth * columns * bytes);
    const Index corner = panel.group * from.group_step + panel.columns.begin * from.column_step;
    for (Index row = 0; row < std::min(together, from.depth); ++row) {
      copy_block(
          {matrix + (corner + row * from.row_step) * bytes, together * from.row_step, from.column_step},
          {target + row * bytes, together * columns, together},
          {ceil_div(from.depth - row, together), panel.columns.size()}, same_size);
    }
  }
  return {to, panels, depth};
}

}  // namespace retrograd::cpu::matmul
