#include "support/machine.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

#include "cpu/isa.h"

namespace retrograd::test {

void for_each_isa(const std::function<void()>& body) {
  for (const cpu::Isa isa : cpu::usable_isas()) {
    SCOPED_TRACE(cpu::to_string(isa));
    const cpu::ScopedIsa active(isa);
    body();
  }
}

void ThreadExecutor::parallel_for(int count, const std::function<void(int)>& worker) {
  EXPECT_LE(count, threads_);
  std::vector<std::thread> others;
  for (int i = 1; i < count; ++i) others.emplace_back(worker, i);
  if (count > 0) worker(0);
  for (std::thread& thread : others) thread.join();
}

}  // namespace retrograd::test
