// The default executor in forked children. The thread sanitizer and the emulators, which do not run this
// program, cannot start threads there.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <latch>
#include <thread>

#include "core/threads.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

// Whether the child ended with no failed expectation. The alarm is only against a hang.
bool passes_in_a_child(const std::function<void()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    body();
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// Returns only if so many workers run at once.
void meet(int threads) {
  set_num_threads(threads);
  ASSERT_EQ(default_executor().num_threads(), threads);
  std::latch all_started(threads);
  default_executor().parallel_for(threads, [&](int) { all_started.arrive_and_wait(); });
}

void each_index_runs_once() {
  std::array<int, 3> runs{};
  default_executor().parallel_for(3, [&](int i) { ++runs[i]; });
  EXPECT_EQ(runs, (std::array{1, 1, 1}));
}

TEST(ForkedChild, EachGenerationStartsAtOneThreadAndGetsAsManyAsItSets) {
  const int before = get_num_threads();
  meet(2);
  const std::function<void(int)> descend = [&](int generation) {
    EXPECT_EQ(get_num_threads(), 1);
    meet(2 + generation);
    if (generation < 3) {
      EXPECT_TRUE(passes_in_a_child([&] { descend(generation + 1); }));
    }
    meet(2 + generation);
  };
  EXPECT_TRUE(passes_in_a_child([&] { descend(1); }));
  EXPECT_EQ(get_num_threads(), 2);
  set_num_threads(before);
}

TEST(ForkedChild, ServesManyCallersAndMayForkWhileTheyCall) {
  EXPECT_TRUE(passes_in_a_child([] {
    set_num_threads(3);
    std::array<std::jthread, 3> callers;
    for (std::jthread& caller : callers) {
      caller = std::jthread([](const std::stop_token& stop) {
        while (!stop.stop_requested()) each_index_runs_once();
      });
    }
    for (int round = 0; round < 30; ++round) ASSERT_TRUE(passes_in_a_child([] { meet(3); }));
  }));
}

}  // namespace
}  // namespace retrograd::test
