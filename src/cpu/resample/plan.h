// Gives each axis of a resample its part. The sum is separable, so it goes in two stages through a buffer in
// L1: first across rows, which adds long contiguous runs of dy, then along the line, on what little is left.
//
//   channels   not resampled, and inside the line      C in channels-last; none in channels-first
//   line       the innermost resampled axis            W
//   rows       the next, or else any other axis        H
//   depths     further resampled axes                  D in three dimensions
//   planes     all other axes                          N, and C in channels-first
#pragma once

#include <vector>

#include "cpu/resample/taps.h"
#include "cpu/resample/windows.h"
#include "cpu/tiles/axes.h"
#include "problem/resample.h"

namespace retrograd::cpu {

struct ResampleAxis {
  // Of dx.
  Index size = 1;
  Index dy_stride = 0;
  Index dx_stride = 0;
  Taps taps = {};
};

// The piece of a line, and of its channels, that goes through the buffer at once.
struct Strip {
  Range inputs;
  Range outputs;
  Range channels;
  // Only where the channels fill no vector.
  Windows windows;
};

// The most taps of one input.
Index most_taps(const ResampleTable& table);

class ResamplePlan {
 public:
  enum Operand : std::uint8_t { kDy, kDx };

  // The problem outlives the plan.
  ResamplePlan(const ResampleProblem& problem, int lanes);

  [[nodiscard]] const ResampleAxis& channels() const { return channels_; }
  [[nodiscard]] const ResampleAxis& line() const { return line_; }
  [[nodiscard]] const ResampleAxis& rows() const { return rows_; }
  [[nodiscard]] const std::vector<ResampleAxis>& depths() const { return depths_; }
  [[nodiscard]] const Axes& planes() const { return planes_; }

  [[nodiscard]] bool uses_windows() const { return channels_.size < lanes_; }
  // The buffer: floats from one row to the next, and the number of rows. A row also has room for a strip of
  // dx.
  [[nodiscard]] Index pitch() const { return pitch_; }
  [[nodiscard]] Index batch() const { return batch_; }

  // The strips from position `first` of the line on. A long line takes several calls, which bounds the memory
  // for the list.
  [[nodiscard]] std::vector<Strip> strips_from(Index first) const;

 private:
  void stack_planes(Index dy_rows);
  [[nodiscard]] Strip strip_from(Index first) const;

  int lanes_;
  // The axes' taps point into these.
  std::array<std::vector<float>, kMaxRank> weights_;
  TapList stacked_;
  ResampleAxis channels_;
  ResampleAxis line_;
  ResampleAxis rows_;
  std::vector<ResampleAxis> depths_;
  Axes planes_;
  // The most positions, of dy or of dx, and the most channels in a strip.
  Index strip_positions_ = 1;
  Index strip_channels_ = 1;
  Index pitch_ = 0;
  Index batch_ = 1;
};

}  // namespace retrograd::cpu
