// The walk of an operator whose dx depends on dy and x alone, element by element.
#pragma once

#include "core/parallel.h"
#include "cpu/tiles/tiling.h"

namespace retrograd::cpu {

// Calls `kernel` on tiles of at most about `tile_elements` that cover the problem's tensors.
template <class Problem, class Kernel>
void run_elementwise(const Problem& problem, Index tile_elements, double nanoseconds_per_element,
                     Executor* executor, const Kernel& kernel) {
  enum Operand : std::uint8_t { kDy, kX, kDx, kOperands };
  const ConstView dx = problem.dx;
  const Tiling tiling({&problem.dy, &problem.x, &dx}, kDx, kOperands, tile_elements);
  const Axes grid = tiling.grid();
  const Team team(executor, nanoseconds_per_element * static_cast<double>(element_count(dx.shape())));
  team.run(grid.count(), tiling.staging_bytes(), [&](Index number, std::byte* staging) {
    const Tile tile = tiling.tile_at(grid.locate(number));
    kernel(ElementwiseTile{.dy = tiling.read(tile, kDy, staging),
                           .x = tiling.read(tile, kX, staging),
                           .dx = tiling.target(tile, kDx, staging),
                           .extent = tile.extent});
    tiling.commit(tile, kDx, staging);
  });
}

}  // namespace retrograd::cpu
