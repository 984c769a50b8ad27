// The caller's filter, read in float32 pieces with the target channels along the vectors.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/parallel.h"
#include "cpu/conv/layer.h"

namespace retrograd::cpu::conv {

// The filter's taps, phase after phase.
std::vector<Index> taps_in_order(const Layer& layer);
// The same as text, with the ends of the phases.
std::string name_taps(const Layer& layer);

class Filter {
 public:
  Filter(const Layer& layer, const ConvFilter& filter);

  // Calls `use(panel, depth, piece)`, on the team's threads, for pieces that cover the filter and fit the
  // first-level cache. A piece is [tap][k in depth][panel.vectors * lanes], with 0 past the panel's channels.
  using Use = std::function<void(const Panel&, Range, const float*)>;
  void for_each_piece(const Panels& panels, const Team& team, const Use& use) const;

  // Fills `packed` as [panel][tap in `taps`][depth][channel].
  void pack_taps(const Panels& panels, const std::vector<Index>& taps, float* packed, const Team& team) const;

  // Fills `to` with a row for each source channel in `depth`, and a column for each tap.
  void load_windows(Index group, Range depth, Range channels, const Patch& to) const;

  // Fills to[tap * tap_step + i], for the groups i in `groups`, with the weight from their source channel `k`
  // to their target channel `c`.
  void load_across_groups(Range groups, Index k, Index c, float* to, Index tap_step) const;

  // As the caller gave them.
  [[nodiscard]] const Tensor& weights() const { return weights_; }
  // One per source channel, or none.
  [[nodiscard]] std::span<const float> scales() const { return scales_; }
  // Unscaled, as an image of taps with a channel for each group from `group` on.
  [[nodiscard]] Tensor across_groups(Index group, Index k, Index c) const;

 private:
  // From source channel `k` and target channel `c` of a group on, with a row for each source channel.
  [[nodiscard]] Tensor part(Index group, Index k, Index c) const;
  void load(const Panel& panel, Range depth, float* to) const;
  // The taps become columns, in as few calls to the loader as their strides allow.
  void load_taps(Tensor from, Index rows, Index channels, Patch to) const;

  const Layer& layer_;
  Tensor weights_;
  Index group_stride_;
  Index source_stride_;
  Index target_stride_;
  std::vector<float> scales_;
};

}  // namespace retrograd::cpu::conv
