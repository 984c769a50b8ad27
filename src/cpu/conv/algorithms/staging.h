// The sources of a block, copied into scratch with their padding, so that the tile meets no border and one
// layout only.
#pragma once

#include <vector>

#include "cpu/conv/algorithms/tasks.h"

namespace retrograd::cpu::conv {

// Along one axis, the copy holds either every source from the first to the last, or, if that is shorter, one
// run for each offset. A huge stride or dilation therefore costs no memory.
class StagedAxis {
 public:
  // For blocks of `targets`.
  StagedAxis(const Axis& axis, Index targets);

  [[nodiscard]] Index size() const { return runs() * length_; }
  // Target u of any phase reads (u - the block's first u) * step() + place(tap).
  [[nodiscard]] Index step() const { return offsets_.empty() ? axis_.source_step : 1; }
  [[nodiscard]] Index place(const Tap& tap) const;

  struct Run {
    Range places;
    Range filled;  // The other places are padding.
    Span sources;
  };
  [[nodiscard]] Index runs() const { return std::max<Index>(std::ssize(offsets_), 1); }
  [[nodiscard]] Run run(Index i, Range targets) const;

 private:
  const Axis& axis_;
  std::vector<Index> offsets_;  // Empty where one run holds all.
  Index length_;
};

class Staging {
 public:
  Staging(const Layer& layer, const Blocks& blocks, Index channels);

  [[nodiscard]] Index floats() const { return images_ * image; }
  void fill(const Tensor& source, const Block& block, Span channels, float* to) const;

  StagedAxis rows;
  StagedAxis columns;
  // Strides, in floats.
  Index column;
  Index row;
  Index image;

 private:
  Index images_;
  Load load_;
};

}  // namespace retrograd::cpu::conv
