// Resampling within a vector, for lines with fewer channels than lanes. Each vector of dx draws on a few
// windows of two vectors of its source. A window is loaded once; each of its steps then permutes it, so that
// every lane gets its next tap, and multiplies by the taps' weights. That serves any scale, with no gather.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/resample/taps.h"

namespace retrograd::cpu {

struct Window {
  std::int32_t offset;
  std::int32_t steps;
};

struct Windows {
  // For each vector of dx, the number of its windows.
  std::vector<std::int32_t> counts;
  std::vector<Window> windows;
  // For each step, one entry per lane. A lane that sits a step out has the weight 0.
  std::vector<std::int32_t> lanes;
  std::vector<float> weights;
};

// For the positions `inputs` of a line, from a source that starts at position `first_output`.
Windows make_windows(const Taps& taps, Range inputs, Index first_output, Index channels, int lanes);

}  // namespace retrograd::cpu
