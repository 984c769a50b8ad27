// A prepared network: two lists of instructions over numbered slots.
//
// A batch is worked off in groups of a few images. Layers with more weights than activations take a whole
// group at once, so that the weights cross memory once for all of it. The others take one image at a time
// through a whole stage, each thread its own, so that the activations stay in that core's cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <new>
#include <optional>
#include <vector>

#include "network/operations.h"

namespace retrograd::network {

enum class Home : std::uint8_t {
  source,  // A view that the caller gave to be read, or to be written.
  target,
  zeros,
  tape,   // These hold the whole batch,
  group,  // a group,
  stage,  // and the images that are inside a stage.
};

struct Slot {
  Home home;
  // 1 x C x H x W of float32, channels last unless it is the caller's. Records and winners have none.
  Shape shape;
  Index bytes;  // Per image.
  // The number of the caller's view. Otherwise the offset, if the home held one image.
  Index place = 0;
};

struct Instruction {
  Operation operation;
  std::vector<int> sources;
  int target;
  std::optional<int> add = {};
  std::vector<float> bias = {};
  // Forward, it is applied and its slope goes into `record`. Backward, the slope is applied.
  std::optional<Activation> activation = {};
  std::optional<int> record = {};
  std::optional<int> winners = {};
  bool takes_group = false;
};

// Neighbouring instructions that agree on `takes_group`.
using Stage = std::span<const Instruction>;

struct Pass {
  [[nodiscard]] std::vector<Stage> stages() const {
    std::vector<Stage> result;
    for (auto first = instructions.begin(); first != instructions.end();) {
      const auto end = std::find_if(first, instructions.end(), [&](const Instruction& each) {
        return each.takes_group != first->takes_group;
      });
      result.emplace_back(first, end);
      first = end;
    }
    return result;
  }

  cpu::conv::Direction direction;
  std::vector<Instruction> instructions = {};
  // Per image.
  Index group_bytes = 0;
  Index stage_bytes = 0;
};

// Enough that a 7x7 layer spends more time on arithmetic than on fetching its weights.
inline constexpr Index kLargestGroup = 8;

// No machine has more, and within this no sum of sizes overflows.
inline Index checked_bytes(Index bytes, Index images = 1) {
  if (images > 0 && bytes > kMaxElements / images) throw std::bad_alloc();
  return bytes * images;
}

struct Program {
  std::vector<Slot> slots;
  Pass forward{cpu::conv::Direction::forward};
  Pass backward{cpu::conv::Direction::backward};
  Index tape_bytes = 0;  // Per image.
};

}  // namespace retrograd::network
