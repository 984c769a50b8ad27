// Watches and starves operator new, on every thread.
#pragma once

#include <functional>

#include "core/index.h"

namespace retrograd::test {

// The bytes that `call` asks for in all. It runs on a new thread, which has kept no scratch.
Index bytes_allocated_by(const std::function<void()>& call);

// Runs `call` likewise, with all but its first `granted` allocations failing. Whether it threw.
bool runs_out_of_memory(Index granted, const std::function<void()>& call);

}  // namespace retrograd::test
