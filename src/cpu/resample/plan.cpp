#include "cpu/resample/plan.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace retrograd::cpu {
namespace {

// Short rows go through the buffer in batches that take 16 KiB of L1.
constexpr Index kBufferFloats = 4096;
// Long rows spill into L2 before they are cut into strips, since reading dy in order matters more.
constexpr Index kStripFloats = 16384;
// Where one position's taps need more than this, the channels are cut up too.
constexpr Index kMostBufferFloats = 65536;
// The rows that share a window's steps.
constexpr Index kWindowRows = 4;
// Planes are stacked only while this many remain, to repay the longer table and to share among threads.
constexpr Index kLeastStacks = 32;
// Roughly the memory for one list of strips.
constexpr Index kListBytes = Index{1} << 20;

// The shorter of the steps that dy and dx take. An axis that neither moves along comes last.
Index step_of(const ResampleAxis& axis) {
  const auto step = [](Index stride) {
    return stride == 0 ? std::numeric_limits<Index>::max() : std::abs(stride);
  };
  return std::min(step(axis.dy_stride), step(axis.dx_stride));
}

ResampleAxis unresampled(const Axis& axis) {
  return {axis.size, axis.strides[ResamplePlan::kDy], axis.strides[ResamplePlan::kDx]};
}

int innermost_of(const Axes& axes) {
  int best = 0;
  for (int i = 1; i < axes.rank(); ++i) {
    if (step_of(unresampled(axes[i])) < step_of(unresampled(axes[best]))) best = i;
  }
  return best;
}

}  // namespace

Index most_taps(const ResampleTable& table) {
  Index most = 1;
  for (Index input = 0; input < std::ssize(table.first); ++input) most = std::max(most, table.count(input));
  return most;
}

ResamplePlan::ResamplePlan(const ResampleProblem& problem, int lanes) : lanes_(lanes) {
  struct Resampled {
    ResampleAxis axis;
    int number;
  };
  std::array<Resampled, kMaxRank> resampled{};
  int count = 0;
  for (int number = problem.dx.rank() - 1; number >= 0; --number) {
    const auto stride = [&](const auto& view) {
      return view.shape()[number] > 1 ? view.strides()[number] : 0;
    };
    ResampleAxis axis{problem.dx.shape()[number], stride(problem.dy), stride(problem.dx)};
    const ResampleTable& table = problem.tables[number];
    if (table.is_identity()) {
      planes_.add({axis.size, {axis.dy_stride, axis.dx_stride}});
      continue;
    }
    weights_[number].assign(table.weights.begin(), table.weights.end());
    axis.taps = {table.first.data(), table.start.data(), weights_[number].data()};
    int at = count++;
    for (; at > 0 && step_of(axis) < step_of(resampled[at - 1].axis); --at) resampled[at] = resampled[at - 1];
    resampled[at] = {axis, number};
  }
  planes_.simplify(kDx);

  line_ = resampled[0].axis;
  const int inner = innermost_of(planes_);
  if (planes_.rank() > 0 && step_of(unresampled(planes_[inner])) <= step_of(line_)) {
    channels_ = unresampled(planes_.take(inner));
  }
  rows_ = count > 1 ? resampled[1].axis : unresampled(planes_.take(0));
  for (int i = 2; i < count; ++i) depths_.push_back(resampled[i].axis);

  const Index taps = count > 0 ? most_taps(problem.tables[resampled[0].number]) : 1;
  const Index outputs = count > 0 ? problem.dy.shape()[resampled[0].number] : 1;
  strip_channels_ = std::min(channels_.size, even_piece(channels_.size, kMostBufferFloats / taps, lanes));
  const Index least_rows = uses_windows() ? kWindowRows : 1;
  const Index longest = std::max(outputs, line_.size);
  // Neighbouring strips share up to one position's taps, so a strip holds those of several.
  const Index wanted =
      std::max(kStripFloats / least_rows, std::min(4 * taps * strip_channels_, kMostBufferFloats));
  strip_positions_ = std::min(longest, std::max(wanted / strip_channels_, taps));
  pitch_ = round_up(strip_positions_ * strip_channels_, lanes);
  if (count == 2) stack_planes(problem.dy.shape()[resampled[1].number]);
  batch_ = std::min(rows_.size, even_piece(rows_.size, kBufferFloats / pitch_, least_rows));
}

// Small planes that follow one another in memory become one taller plane, which fills the buffer.
void ResamplePlan::stack_planes(Index dy_rows) {
  if (planes_.rank() == 0) return;
  const Axis& planes = planes_[0];
  if (planes.strides[kDy] != dy_rows * rows_.dy_stride || planes.strides[kDx] != rows_.size * rows_.dx_stride)
    return;
  const Index most =
      std::min(kBufferFloats / pitch_ / std::max(rows_.size, dy_rows / 4), planes_.count() / kLeastStacks);
  Index height = most;
  while (height > 1 && planes.size % height != 0) --height;
  if (height <= 1) return;

  for (Index plane = 0; plane < height; ++plane) {
    for (Index row = 0; row < rows_.size; ++row) {
      const TapRun run = rows_.taps.of(row);
      stacked_.add({plane * dy_rows + run.first, run.count, run.weights});
    }
  }
  rows_.size *= height;
  rows_.taps = stacked_.taps();
  planes_.coarsen(0, height);
}

Strip ResamplePlan::strip_from(Index first) const {
  Strip strip{.inputs = {first, first}, .outputs = {}, .channels = {0, strip_channels_}, .windows = {}};
  for (; strip.inputs.end < std::min(line_.size, first + strip_positions_); ++strip.inputs.end) {
    const TapRun run = line_.taps.of(strip.inputs.end);
    if (run.count == 0) continue;
    const Range outputs{strip.outputs.size() > 0 ? strip.outputs.begin : run.first, run.first + run.count};
    if (outputs.size() > strip_positions_) break;
    strip.outputs = outputs;
  }
  if (uses_windows()) {
    strip.windows = make_windows(line_.taps, strip.inputs, strip.outputs.begin, channels_.size, lanes_);
  }
  return strip;
}

std::vector<Strip> ResamplePlan::strips_from(Index first) const {
  std::vector<Strip> strips;
  for (Index bytes = 0; first < line_.size && bytes < kListBytes; first = strips.back().inputs.end) {
    strips.push_back(strip_from(first));
    bytes += Index{sizeof(Strip)} + 2 * Index{sizeof(float)} * std::ssize(strips.back().windows.weights);
    while (strips.back().channels.end < channels_.size) {
      Strip next = strips.back();
      next.channels = {next.channels.end, std::min(next.channels.end + strip_channels_, channels_.size)};
      strips.push_back(std::move(next));
      bytes += Index{sizeof(Strip)};
    }
  }
  return strips;
}

}  // namespace retrograd::cpu
