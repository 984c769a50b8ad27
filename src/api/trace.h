// RETROGRAD_VERBOSE=1: one line on standard error for each call, with its plan and its time.
#pragma once

#include <chrono>
#include <string>

namespace retrograd {

bool is_verbose();
void log_call(const char* operation, const std::string& description,
              std::chrono::steady_clock::time_point start);

template <class Run, class Describe>
void traced(const char* operation, const Run& run, const Describe& describe) {
  if (!is_verbose()) return run();
  const auto start = std::chrono::steady_clock::now();
  run();
  log_call(operation, describe(), start);
}

}  // namespace retrograd
