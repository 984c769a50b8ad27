#include "core/sleeping_pool.h"

#include <gtest/gtest.h>

#include <array>
#include <latch>

namespace retrograd::test {
namespace {

TEST(SleepingPool, HelpersRunBesideTheCallerWhoWaitsForThem) {
  SleepingPool pool;
  std::latch all_started(3);
  std::array<int, 3> finished{};
  pool.parallel_for(3, [&](int i) {
    all_started.arrive_and_wait();
    std::this_thread::sleep_for(std::chrono::milliseconds(5 * i));
    finished[i] = 1;
  });
  EXPECT_EQ(finished, (std::array{1, 1, 1}));
}

TEST(SleepingPool, EachIndexRunsOnceWithManyCallers) {
  SleepingPool pool;
  std::array<std::jthread, 4> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 2000; ++round) {
        std::vector<int> runs(round % 6);
        pool.parallel_for(round % 6, [&](int i) { ++runs[i]; });
        ASSERT_EQ(runs, std::vector<int>(round % 6, 1));
      }
    });
  }
}

}  // namespace
}  // namespace retrograd::test
