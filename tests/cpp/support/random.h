// Seeded randomness that gives the same cases with any standard library.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>

#include "core/index.h"

namespace retrograd::test {

class Random {
 public:
  explicit Random(std::uint64_t seed = 0) : state_(seed) {}

  std::uint64_t bits();
  // Both ends included.
  Index between(Index low, Index high);
  // In [0, 1).
  double uniform();
  double normal();
  bool chance(double probability) { return uniform() < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<Index>(choices.size()) - 1)];
  }

 private:
  std::uint64_t state_;
};

// Runs `round` with the seeds 0, 1, ... until one fails, and names that seed. The environment variable
// RETROGRAD_TEST_ROUNDS multiplies the count: 100 for a long run, 0.1 under an emulator.
void for_each_round(int rounds, const std::function<void(Random&)>& round);

}  // namespace retrograd::test
