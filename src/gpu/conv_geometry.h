// How a convolution is laid over a GPU: its stride phases, the packed filter, the tile, and the grid. This is
// plain arithmetic, and touches no driver.
#pragma once

#include <optional>
#include <vector>

#include "gpu/launch.h"
#include "problem/conv.h"

namespace retrograd::gpu {

class ConvGeometry {
 public:
  // Without a `tile`, it takes the one of kConvTiles that should be quickest on that hardware.
  ConvGeometry(const ConvProblem& problem, const Hardware& hardware, std::optional<int> tile = {});

  [[nodiscard]] const ConvProblem& problem() const { return problem_; }
  [[nodiscard]] bool is_depthwise() const { return problem_.group_inputs() == 1; }
  [[nodiscard]] const ConvTile& tile() const { return kConvTiles.at(tile_); }

  // The rows' phases and then the columns'.
  [[nodiscard]] std::vector<Phase> phases() const;

  // The packed filter is KH x KW x C_out x C_in/groups, or if depthwise KH x KW x multiplier x C_in, with its
  // last axis rounded up to whole quads.
  [[nodiscard]] Index packed_floats() const;
  [[nodiscard]] PackArguments pack_arguments(const ConvFilter& filter) const;

  struct Run {
    Program program;
    Index groups;
    ConvArguments arguments;
  };

  // `reach` is the Binder's, for these operands.
  [[nodiscard]] Run arrange(const ConvOperands& operands, Index reach) const;

 private:
  [[nodiscard]] Index pitch() const;
  [[nodiscard]] Index tap_floats() const;
  [[nodiscard]] Index tile_count(const ConvTile& tile) const;
  [[nodiscard]] int quickest_tile(const Hardware& hardware) const;

  ConvProblem problem_;
  int tile_;
};

}  // namespace retrograd::gpu
