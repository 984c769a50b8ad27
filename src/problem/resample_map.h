// Where the forward resample reads, along one axis. The formulas are evaluated exactly as the frameworks
// write them, since dividing by a scale and multiplying by a ratio can pick different pixels.
#pragma once

#include "problem/resample.h"

namespace retrograd {

// Whether every output reads the input with its own index, and nothing else, by the formula alone.
bool is_plain_copy(const ResampleOptions& options, int axis, Index inputs, Index outputs);

// Positions are float32, except for the linear weights of float64 data.
ResampleTable make_resample_table(const ResampleOptions& options, DType dtype, int axis, Index inputs,
                                  Index outputs);

}  // namespace retrograd
