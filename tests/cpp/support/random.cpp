#include "support/random.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <numbers>

namespace retrograd::test {

// SplitMix64.
std::uint64_t Random::bits() {
  std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB;
  return mixed ^ (mixed >> 31);
}

Index Random::between(Index low, Index high) {
  return low + static_cast<Index>(bits() % static_cast<std::uint64_t>(high - low + 1));
}

double Random::uniform() { return static_cast<double>(bits() >> 11) * 0x1p-53; }

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

void for_each_round(int rounds, const std::function<void(Random&)>& round) {
  const char* setting = std::getenv("RETROGRAD_TEST_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
  const double multiplier = setting != nullptr ? std::strtod(setting, nullptr) : 1;
  ASSERT_GT(multiplier, 0) << "RETROGRAD_TEST_ROUNDS must be a positive number";
  const auto count = static_cast<std::uint64_t>(std::ceil(rounds * multiplier));
  for (std::uint64_t seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    round(random);
  }
}

}  // namespace retrograd::test
