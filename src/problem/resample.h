// A resample gradient, checked once, with each axis's map turned around: the forward pass says which inputs
// an output read, and a table says which outputs read an input. So every back end gathers, with no atomics.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/index.h"
#include "retrograd/resample.h"

namespace retrograd {

// The map never goes backwards, so the outputs that read one input are consecutive. Input i gathers
// count(i) outputs from first[i] on, with the weights from weights[start[i]] on. No weight is 0.
// An axis that is not resampled has no table.
struct ResampleTable {
  std::vector<std::int32_t> first;
  std::vector<std::int32_t> start;
  std::vector<double> weights;

  [[nodiscard]] bool is_identity() const { return start.empty(); }
  [[nodiscard]] Index first_output(Index i) const { return is_identity() ? i : first[i]; }
  [[nodiscard]] Index count(Index i) const { return is_identity() ? 1 : start[i + 1] - start[i]; }
  [[nodiscard]] double weight(Index i, Index k) const { return is_identity() ? 1 : weights[start[i] + k]; }
};

// If dx is empty, there are no tables. If only dy is, nothing is gathered on the resampled axes.
struct ResampleProblem {
  ConstView dy;
  View dx;
  std::array<ResampleTable, kMaxRank> tables;
};

ResampleProblem validate_resample(const ConstView& dy, const View& dx, const ResampleOptions& options);

}  // namespace retrograd
