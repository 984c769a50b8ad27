// A convolution as the engine sees it, in either direction: each target pixel is a dense sum over a list of
// taps into the source. Backward, the source is dy and the target is dx. The targets along an axis then fall
// into one phase per residue of the stride, each with its own taps, so no inserted zero is ever multiplied.
// Forward, there is one phase, and it is the source that advances by the stride.
#pragma once

#include <cstdint>
#include <vector>

#include "core/range.h"
#include "cpu/conv/tensor.h"
#include "problem/conv.h"

namespace retrograd::cpu::conv {

enum class Direction : std::uint8_t { backward, forward };

// Evenly spaced places along an axis, of which only some lie inside the tensor. The others are padding.
struct Extent {
  // `count` places, from `first` on, along an axis of `size`.
  Extent(Index first, Index count, Index step, Index size)
      : inside(steps_within({0, size}, first, step, count)),
        span{inside.size() > 0 ? first + inside.begin * step : 0, inside.size(), step} {}

  Range inside;  // Which of the places exist,
  Span span;     // and where those lie.
};

// Target u of a phase takes filter tap `index` times source u * source_step + offset.
struct Tap {
  Index index;
  Index offset;
};

// Targets first + u * target_step, for u in [0, count).
struct Phase {
  Index first;
  Index count;
  std::vector<Tap> taps;  // By rising offset. A tap that only ever meets padding is left out.
};

struct Axis {
  Axis(const ConvAxis& given, Direction direction);

  // Whether some targets are in no phase: their sums are 0.
  [[nodiscard]] bool has_gaps() const { return std::ssize(phases) < std::min(target_step, target); }
  // Pairs of a target and a tap.
  [[nodiscard]] double products() const;
  // The u of `phase` whose targets lie in `targets`.
  [[nodiscard]] Range members(const Phase& phase, Range targets) const {
    return steps_within(targets, phase.first, target_step, phase.count);
  }
  [[nodiscard]] Index target_of(const Phase& phase, Index u) const { return phase.first + u * target_step; }
  // The u of all phases that `targets` can hold.
  [[nodiscard]] Range steps_of(Range targets) const {
    return {targets.begin / target_step, (targets.end - 1) / target_step + 1};
  }
  // The most u, and the longest span of sources with its padding, in a piece of [0, target) cut every
  // `targets`.
  [[nodiscard]] Index most_steps(Index targets) const {
    return ceil_div(targets, target_step) + (targets % target_step != 0 && targets < target ? 1 : 0);
  }
  [[nodiscard]] Index most_sources(Index targets) const {
    return (most_steps(targets) - 1) * source_step + offsets.size();
  }
  // The offsets at which a tap of `targets` may find a source.
  [[nodiscard]] Range offsets_that_reach(Range targets) const {
    const Range steps = steps_of(targets);
    return {-(steps.end - 1) * source_step, source - steps.begin * source_step};
  }
  // A range of existing sources that holds all that `targets` read.
  [[nodiscard]] Range sources_of(Range targets) const;

  ConvAxis forward;
  Index source;
  Index target;
  Index source_step = 1;
  Index target_step = 1;
  // Where target_step is 1: the first source in the window of target 0. It may be padding.
  Index origin;
  std::vector<Phase> phases;  // By rising `first`. Each has a tap.
  Range offsets;              // Of all taps.
  bool meets_padding = false;
};

struct Geometry {
  Geometry(const ConvProblem& problem, Direction way);

  [[nodiscard]] Index taps() const { return rows.forward.taps * columns.forward.taps; }
  [[nodiscard]] bool has_gaps() const { return rows.has_gaps() || columns.has_gaps(); }

  Direction direction;
  Index batch;  // For the cost model: a call brings its own.
  Index groups;
  // Both count the channels of one group.
  Index source_channels;
  Index target_channels;
  Axis rows;
  Axis columns;
};

}  // namespace retrograd::cpu::conv
