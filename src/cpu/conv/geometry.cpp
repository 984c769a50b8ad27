#include "cpu/conv/geometry.h"

#include <algorithm>
#include <map>
#include <utility>

namespace retrograd::cpu::conv {

namespace {

// With a single window, any stride gives the same sums. One that spans the axis gives each tap a phase of its
// own, so that none meets padding.
ConvAxis with_best_stride(ConvAxis axis, Direction direction) {
  if (direction == Direction::backward && axis.output == 1 && (axis.dilation == 1 || axis.taps == 1))
    axis.stride = std::max(axis.taps, axis.input);
  return axis;
}

}  // namespace

Axis::Axis(const ConvAxis& given, Direction direction)
    : forward(with_best_stride(given, direction)),
      source(given.output),
      target(given.input),
      origin(direction == Direction::forward ? -given.pad_before
                                             : given.pad_before - (given.taps - 1) * given.dilation) {
  const ConvAxis& axis = forward;
  const bool backward = direction == Direction::backward;
  if (!backward) std::swap(source, target);
  (backward ? target_step : source_step) = axis.stride;

  std::map<Index, std::vector<Tap>> taps_by_first;
  for (Index i = 0; i < axis.taps; ++i) {
    const Index tap = backward ? axis.taps - 1 - i : i;
    const Index shift = tap * axis.dilation - axis.pad_before;
    const Index offset = backward ? -floor_div(shift, axis.stride) : shift;
    const Index first = backward ? shift + offset * axis.stride : 0;
    const Index count = std::max<Index>(ceil_div(target - first, target_step), 0);
    const Index hits = steps_within({0, source}, offset, source_step, count).size();
    if (hits == 0) continue;
    meets_padding |= hits < count;
    offsets = {taps_by_first.empty() ? offset : offsets.begin, offset + 1};
    taps_by_first[first].push_back({tap, offset});
  }
  for (auto& [first, taps] : taps_by_first) {
    phases.push_back({first, ceil_div(target - first, target_step), std::move(taps)});
  }
}

double Axis::products() const {
  double sum = 0;
  for (const Phase& phase : phases)
    sum += static_cast<double>(phase.count) * static_cast<double>(phase.taps.size());
  return sum;
}

Range Axis::sources_of(Range targets) const {
  const Index begin = targets.begin / target_step * source_step + offsets.begin;
  const Index end = (targets.end - 1) / target_step * source_step + offsets.end;
  return {std::clamp<Index>(begin, 0, source), std::clamp<Index>(end, 0, source)};
}

Geometry::Geometry(const ConvProblem& problem, Direction way)
    : direction(way),
      batch(std::max<Index>(problem.batch, 1)),
      groups(problem.groups),
      source_channels(problem.group_outputs()),
      target_channels(problem.group_inputs()),
      rows(problem.rows, way),
      columns(problem.columns, way) {
  if (way == Direction::forward) std::swap(source_channels, target_channels);
  if (source_channels == 0) rows.phases.clear();
}

}  // namespace retrograd::cpu::conv
