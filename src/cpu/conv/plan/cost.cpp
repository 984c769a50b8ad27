#include "cpu/conv/plan/cost.h"

#include <algorithm>

namespace retrograd::cpu::conv {
namespace {

double cycles_per_product(Multiplier multiplier) {
  switch (multiplier) {
    case Multiplier::tile:  // The peak.
      return 0.5;
    case Multiplier::one_vector_tile:  // It loads a value for each product.
      return 0.65;
    case Multiplier::sparse_tile:  // It skips half of them, and loads a vector for each of the rest.
      return 0.33;
    case Multiplier::rowwise_tile:  // Most of its loads straddle two cache lines.
      return 0.6;
    case Multiplier::stencil:  // Its sums are short, but all its addresses are constants.
      return 0.55;
    case Multiplier::strip:  // Its sums are short, and it tests for the border.
      return 0.75;
  }
  return 1;
}

}  // namespace

double memory_cycles(double floats) { return floats * 0.75; }

double cycles_of(const Work& work) {
  const double busy = work.products * cycles_per_product(work.multiplier) + work.moves;
  return (std::max(busy, memory_cycles(work.streamed_floats)) + memory_cycles(work.awaited_floats)) *
         work.serial_penalty;
}

}  // namespace retrograd::cpu::conv
