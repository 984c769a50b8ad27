#include "cpu/relu/relu.h"

#include "core/parallel.h"
#include "cpu/relu/kernel.h"
#include "cpu/tiles/tiling.h"

namespace retrograd::cpu {
namespace {

enum Operand : std::uint8_t { kDy, kX, kDx, kOperands };

constexpr double kNanosecondsPerElement = 0.25;
// A few microseconds of work, so that even a small map shares out evenly.
constexpr Index kTileElements = 16384;

}  // namespace

void relu_grad(const ReluProblem& problem, Executor* executor) {
  const Index elements = element_count(problem.dx.shape());
  const ConstView dx = problem.dx;
  const Tiling tiling({&problem.dy, &problem.x, &dx}, kDx, kOperands, kTileElements);
  const Axes grid = tiling.grid();
  ReluKernel* const kernel = relu_kernel(active_isa());
  const Team team(executor, kNanosecondsPerElement * static_cast<double>(elements));
  team.run(grid.count(), tiling.staging_bytes(), [&](Index number, std::byte* staging) {
    const Tile tile = tiling.tile_at(grid.locate(number));
    kernel({.dy = tiling.read(tile, kDy, staging),
            .x = tiling.read(tile, kX, staging),
            .dx = tiling.target(tile, kDx, staging),
            .extent = tile.extent},
           dx.dtype(), problem.nan);
    tiling.commit(tile, kDx, staging);
  });
}

}  // namespace retrograd::cpu
