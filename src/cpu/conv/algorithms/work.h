// What an algorithm would do for the layer's batch, counted from sizes alone. The cost model (plan/cost.h)
// puts a price on it.
#pragma once

#include <cstdint>

#include "cpu/conv/layer.h"

namespace retrograd::cpu::conv {

// The kernel that multiplies, where that makes a difference to its speed.
enum class Multiplier : std::uint8_t { tile, one_vector_tile, sparse_tile, rowwise_tile, stencil, strip };

struct Work {
  Multiplier multiplier;
  double products = 0;  // Vector multiply-adds.
  // Everything else, in simple vector instructions: copies, shuffles, transforms and the set-up of loops.
  double moves = 0;
  // Floats of the filter that come from memory while the products run, and those that the core waits for.
  double streamed_floats = 0;
  double awaited_floats = 0;
  // Above 1 where the work cannot be shared among threads.
  double serial_penalty = 1;
};

// Counts can exceed an Index when they are multiplied.
constexpr double real(Index count) { return static_cast<double>(count); }

// Setting up a tile and storing its sums takes as long as so many steps of depth.
inline constexpr Index kTileSetupSteps = 6;

// The dense tile, for `steps` pairs of a row and a step of depth.
inline Work tile_work(const Panels& panels, double steps) {
  const bool is_narrow = panels.vectors() == panels.size() && panels.per_group() == 1;
  return {is_narrow ? Multiplier::one_vector_tile : Multiplier::tile, steps * real(panels.vectors())};
}

}  // namespace retrograd::cpu::conv
