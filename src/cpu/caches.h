// The size of a core's cache, and the shares of it that block sizes are made to fit.
#pragma once

#include "core/index.h"

namespace retrograd::cpu {

struct Caches {
  static Caches of_this_cpu();

  // One operand of a product may take this much, and still be there when it is used again.
  [[nodiscard]] Index operand_floats() const { return level2_floats / 4; }
  // All of a task's scratch may take this much.
  [[nodiscard]] Index scratch_floats() const { return level2_floats / 2; }

  // A tensor of up to this size is likely to be in some cache already, where a prefetch costs more than it
  // saves.
  static constexpr Index kCachedTensorBytes = Index{5} << 20;

  Index level2_floats;
};

}  // namespace retrograd::cpu
