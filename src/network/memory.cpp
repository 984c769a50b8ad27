#include "network/memory.h"

#include <algorithm>
#include <map>

#include "core/buffer.h"

namespace retrograd::network {
namespace {

// Instructions, both included.
struct Life {
  Index first;
  Index last;
};

using Lives = std::map<int, Life>;

Lives lives_of(const Pass& pass, const std::vector<Slot>& slots) {
  Lives lives;
  for (Index i = 0; i < std::ssize(pass.instructions); ++i) {
    const Instruction& instruction = pass.instructions[i];
    const auto use = [&](int slot) {
      if (slots[slot].home == Home::stage) lives.try_emplace(slot, Life{i, i}).first->second.last = i;
    };
    for (const int slot : instruction.sources) use(slot);
    use(instruction.add.value_or(instruction.target));
    use(instruction.record.value_or(instruction.target));
    use(instruction.winners.value_or(instruction.target));
    use(instruction.target);
  }
  return lives;
}

// A sum overwrites a term that is not needed again: those cache lines have just been fetched.
void add_in_place(Pass& pass, const std::vector<Slot>& slots) {
  const Lives lives = lives_of(pass, slots);
  std::map<int, int> replaced;
  const auto replace = [&](int& slot) {
    if (replaced.contains(slot)) slot = replaced[slot];
  };
  for (Index i = 0; i < std::ssize(pass.instructions); ++i) {
    Instruction& instruction = pass.instructions[i];
    std::optional<int>& add = instruction.add;
    const bool overwrites = add && lives.contains(*add) && lives.at(*add).last == i &&
                            lives.contains(instruction.target) &&
                            std::ranges::count(instruction.sources, *add) == 0;
    for (int& slot : instruction.sources) replace(slot);
    if (add) replace(*add);
    if (overwrites) instruction.target = replaced[instruction.target] = *add;
  }
}

// One image leaves a stage before the next enters it. So a slot that reaches outside that stage holds a whole
// group, and shares with nothing that the stage uses at any time.
void choose_homes(const Pass& pass, Lives& lives, std::vector<Slot>& slots) {
  Index first = 0;
  for (const Stage stage : pass.stages()) {
    const Index last = first + std::ssize(stage) - 1;
    for (auto& [slot, life] : lives) {
      if (life.last < first || life.first > last) continue;
      if (stage.front().takes_group) {
        slots[slot].home = Home::group;
      } else if (life.first < first || life.last > last) {
        slots[slot].home = Home::group;
        life = {std::min(life.first, first), std::max(life.last, last)};
      }
    }
    first = last + 1;
  }
}

// The largest go first, each into the lowest gap that it fits. Returns the size of the home.
Index pack(Home home, const Lives& lives, std::vector<Slot>& slots) {
  std::vector<int> waiting;
  for (const auto& entry : lives) {
    if (slots[entry.first].home == home) waiting.push_back(entry.first);
  }
  std::ranges::stable_sort(waiting, [&](int a, int b) { return slots[a].bytes > slots[b].bytes; });

  std::multimap<Index, int> placed;
  Index total = 0;
  for (const int slot : waiting) {
    const Life life = lives.at(slot);
    Index place = 0;
    for (const auto& [start, other] : placed) {
      if (lives.at(other).last < life.first || lives.at(other).first > life.last) continue;
      if (start >= place + slots[slot].bytes) break;
      place = std::max(place, start + round_up(slots[other].bytes, kCacheLine));
    }
    slots[slot].place = place;
    placed.emplace(place, slot);
    total = checked_bytes(std::max(total, place + round_up(slots[slot].bytes, kCacheLine)));
  }
  return total;
}

}  // namespace

void place_slots(Pass& pass, std::vector<Slot>& slots) {
  add_in_place(pass, slots);
  Lives lives = lives_of(pass, slots);
  choose_homes(pass, lives, slots);
  pass.group_bytes = pack(Home::group, lives, slots);
  pass.stage_bytes = pack(Home::stage, lives, slots);
}

}  // namespace retrograd::network
