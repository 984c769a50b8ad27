// Runs a kernel's groups one after another, with each thread of a group as a fiber.
#pragma once

#include "entry.h"

namespace emulator {

void run_grid(const Entry& entry, unsigned groups, unsigned threads, void* const* parameters);

}  // namespace emulator
