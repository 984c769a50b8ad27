#include "cpu/conv/algorithms/staging.h"

#include <algorithm>

namespace retrograd::cpu::conv {

StagedAxis::StagedAxis(const Axis& axis, Index targets) : axis_(axis) {
  for (const Phase& phase : axis.phases) {
    for (const Tap& tap : phase.taps) offsets_.push_back(tap.offset);
  }
  std::sort(offsets_.begin(), offsets_.end());
  offsets_.erase(std::unique(offsets_.begin(), offsets_.end()), offsets_.end());
  length_ = axis.most_steps(targets);
  if (const Index span = axis.most_sources(targets); span <= size()) {
    offsets_.clear();
    length_ = span;
  }
}

Index StagedAxis::place(const Tap& tap) const {
  if (offsets_.empty()) return tap.offset - axis_.offsets.begin;
  return (std::lower_bound(offsets_.begin(), offsets_.end(), tap.offset) - offsets_.begin()) * length_;
}

StagedAxis::Run StagedAxis::run(Index i, Range targets) const {
  const Range steps = axis_.steps_of(targets);
  const bool whole = offsets_.empty();
  const Index first = steps.begin * axis_.source_step + (whole ? axis_.offsets.begin : offsets_[i]);
  const Index step = whole ? 1 : axis_.source_step;
  const Index count = whole ? (steps.size() - 1) * axis_.source_step + axis_.offsets.size() : steps.size();
  const Extent extent(first, count, step, axis_.source);
  const Index start = i * length_;
  return {{start, start + count}, {start + extent.inside.begin, start + extent.inside.end}, extent.span};
}

Staging::Staging(const Layer& layer, const Blocks& blocks, Index channels)
    : rows(layer.rows, blocks.rows),
      columns(layer.columns, blocks.columns),
      column(spread_pitch(channels)),
      row(columns.size() * column),
      image(rows.size() * row),
      images_(blocks.images),
      load_(layer.kernels.load) {}

void Staging::fill(const Tensor& source, const Block& block, Span channels, float* to) const {
  for (Index i = 0; i < rows.runs() * columns.runs(); ++i) {
    const StagedAxis::Run down = rows.run(i / columns.runs(), block.rows);
    const StagedAxis::Run across = columns.run(i % columns.runs(), block.columns);
    for (Index n = 0; n < block.images.size(); ++n) {
      const Patch patch{to + n * image, row, column};
      const auto clear = [&](Index y, Index begin, Index end) {
        std::fill(patch.at(y, begin).data, patch.at(y, end).data, 0.0F);
      };
      for (Index y = down.places.begin; y < down.places.end; ++y) {
        clear(y, across.places.begin, down.filled.holds(y) ? across.filled.begin : across.filled.end);
        clear(y, across.filled.end, across.places.end);
      }
      load_(source, {block.images.begin + n, down.sources, across.sources, channels},
            patch.at(down.filled.begin, across.filled.begin));
    }
  }
}

}  // namespace retrograd::cpu::conv
