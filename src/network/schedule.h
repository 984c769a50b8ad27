// Steps become the instructions of both passes.
//
// Backward, a step's readers each contribute to its gradient. Each contribution adds the sum so far in its
// store, and the last also applies the slope of the step's activation. A residual costs nothing: its
// contribution is a buffer that already exists.
#pragma once

#include "network/program.h"

namespace retrograd::network {

// `options.images` is the size of a group. Working slots are left in Home::stage, for memory.h to place.
Program schedule(const std::vector<Step>& steps, const OperationOptions& options);

}  // namespace retrograd::network
