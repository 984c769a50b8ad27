// Running a test on every instruction set, and on any number of threads.
#pragma once

#include <functional>

#include "core/parallel.h"
#include "retrograd/executor.h"

namespace retrograd::test {

// Runs `body` with each usable instruction set active, and names that in a failure.
void for_each_isa(const std::function<void()>& body);

// Starts a std::thread for every worker but the first. Even the smallest problem is shared among them.
class ThreadExecutor final : public Executor {
 public:
  explicit ThreadExecutor(Index threads) : threads_(static_cast<int>(threads)) {}

  [[nodiscard]] int num_threads() const override { return threads_; }
  void parallel_for(int count, const std::function<void(int)>& worker) override;

 private:
  int threads_;
  EagerTeams eager_;
};

}  // namespace retrograd::test
