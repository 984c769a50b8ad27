// What the front ends' tests share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string_view>
#include <vector>

#include "retrograd/error.h"
#include "retrograd/executor.h"

namespace retrograd::test {

using Floats = std::vector<float>;

// What an output holds before a call that must not write to it.
inline constexpr float kUntouched = -77;

inline testing::AssertionResult says(std::string_view message, std::string_view part) {
  if (message.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << message << "\" lacks \"" << part << '"';
}

template <class Error = InvalidArgument>
testing::AssertionResult refused(const std::function<void()>& call, std::string_view part) {
  try {
    call();
  } catch (const Error& error) {
    return says(error.what(), part);
  }
  return testing::AssertionFailure() << "accepted, but should say \"" << part << '"';
}

// Claims three threads, runs their work in turn, and counts its calls.
class CountingExecutor final : public Executor {
 public:
  [[nodiscard]] int num_threads() const override { return 3; }
  void parallel_for(int count, const std::function<void(int)>& worker) override {
    ++calls_;
    for (int i = 0; i < count; ++i) worker(i);
  }
  [[nodiscard]] int calls() const { return calls_; }

 private:
  int calls_ = 0;
};

}  // namespace retrograd::test
