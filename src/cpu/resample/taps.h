// A resampled axis as the kernels read it. A tap is one element of dy, with its weight, in one element of dx.
#pragma once

#include <cstdint>
#include <vector>

#include "core/range.h"

namespace retrograd::cpu {

struct TapRun {
  Index first;
  Index count;
  const float* weights;
};

// A ResampleTable with float32 weights. By default, an axis that is not resampled.
struct Taps {
  const std::int32_t* first = nullptr;
  const std::int32_t* start = nullptr;
  const float* weights = nullptr;

  [[nodiscard]] TapRun of(Index input) const {
    static constexpr float kOne = 1;
    if (start == nullptr) return {input, 1, &kOne};
    return {first[input], start[input + 1] - start[input], weights + start[input]};
  }
};

// Owns taps that are in no table of the problem.
class TapList {
 public:
  void add(const TapRun& run) {
    first_.push_back(static_cast<std::int32_t>(run.first));
    if (start_.empty()) start_.push_back(0);
    start_.push_back(static_cast<std::int32_t>(start_.back() + run.count));
    weights_.insert(weights_.end(), run.weights, run.weights + run.count);
  }
  [[nodiscard]] Taps taps() const { return {first_.data(), start_.data(), weights_.data()}; }

 private:
  std::vector<std::int32_t> first_;
  std::vector<std::int32_t> start_;
  std::vector<float> weights_;
};

}  // namespace retrograd::cpu
