#include "cpu/activation/activation.h"

#include "core/parallel.h"
#include "cpu/activation/kernel.h"
#include "cpu/tiles/tiling.h"

namespace retrograd::cpu {
namespace {

enum Operand : std::uint8_t { kDy, kX, kDx, kOperands };

constexpr double kNanosecondsPerElement = 0.5;
constexpr Index kTileElements = 8192;

}  // namespace

void activation_grad(const ActivationProblem& problem, Executor* executor) {
  const ConstView dx = problem.dx;
  const Tiling tiling({&problem.dy, &problem.x, &dx}, kDx, kOperands, kTileElements);
  const Axes grid = tiling.grid();
  ActivationKernel* const kernel = activation_kernel(active_isa());
  const Team team(executor, kNanosecondsPerElement * static_cast<double>(element_count(dx.shape())));
  team.run(grid.count(), tiling.staging_bytes(), [&](Index number, std::byte* staging) {
    const Tile tile = tiling.tile_at(grid.locate(number));
    kernel({.dy = tiling.read(tile, kDy, staging),
            .x = tiling.read(tile, kX, staging),
            .dx = tiling.target(tile, kDx, staging),
            .extent = tile.extent},
           dx.dtype(), problem.activation);
    tiling.commit(tile, kDx, staging);
  });
}

}  // namespace retrograd::cpu
