#include "cpu/conv/algorithms/filter.h"

#include <algorithm>
#include <utility>

#include "core/element.h"
#include "cpu/matmul/packed.h"

namespace retrograd::cpu::conv {

std::vector<Index> taps_in_order(const Layer& layer) {
  std::vector<Index> order;
  for (const Phase& down : layer.rows.phases) {
    for (const Phase& across : layer.columns.phases) {
      for (const Tap& a : down.taps) {
        for (const Tap& b : across.taps) order.push_back(a.index * layer.columns.forward.taps + b.index);
      }
    }
  }
  return order;
}

std::string name_taps(const Layer& layer) {
  std::string text;
  for (const Axis* axis : {&layer.rows, &layer.columns}) {
    for (const Phase& phase : axis->phases) {
      for (const Tap& tap : phase.taps) text += std::to_string(tap.index) + " ";
      text += ",";
    }
    text += ";";
  }
  return text;
}

Filter::Filter(const Layer& layer, const ConvFilter& filter)
    : layer_(layer),
      weights_(filter.weights),
      group_stride_(filter.weights.shape()[0] / layer.groups * weights_.image),
      source_stride_(weights_.image),
      target_stride_(weights_.channel) {
  if (layer.direction == Direction::forward) std::swap(source_stride_, target_stride_);
  if (const auto& scale = filter.dy_scale) {
    scales_.resize(scale->shape()[0]);
    for (Index k = 0; k < std::ssize(scales_); ++k) {
      scales_[k] = static_cast<float>(load_element(*scale, k * scale->strides()[0]));
    }
  }
}

Tensor Filter::part(Index group, Index k, Index c) const {
  Tensor result = weights_;
  result.data += group * group_stride_ + k * source_stride_ + c * target_stride_;
  result.row = source_stride_;
  result.channel = target_stride_;
  return result;
}

Tensor Filter::across_groups(Index group, Index k, Index c) const {
  Tensor result = part(group, k, c);
  result.row = weights_.row;
  result.channel = group_stride_;
  return result;
}

void Filter::load_taps(Tensor from, Index rows, Index channels, Patch to) const {
  Index height = layer_.rows.forward.taps;
  Index width = layer_.columns.forward.taps;
  if (weights_.row == width * weights_.column) width *= std::exchange(height, 1);
  from.column = width > 1 ? weights_.column : from.row;
  if (width * height == 1) to.column = to.row;
  for (Index y = 0; y < height; ++y, from.data += weights_.row) {
    layer_.kernels.load(from, {0, {0, rows}, {0, width}, {0, channels}}, to.at(0, y * width));
  }
}

void Filter::load(const Panel& panel, Range depth, float* to) const {
  const Index floats = panel.vectors * layer_.kernels.lanes;
  const Index tap_step = depth.size() * floats;
  if (panel.columns.size() < floats) std::fill_n(to, layer_.taps() * tap_step, 0.0F);
  load_taps(part(panel.group, depth.begin, panel.columns.begin), depth.size(), panel.columns.size(),
            {to, floats, tap_step});
  for (Index tap = 0; !scales_.empty() && tap < layer_.taps(); ++tap) {
    layer_.kernels.scale_rows(to + tap * tap_step, depth.size(), panel.vectors,
                              &scales_[panel.group * layer_.source_channels + depth.begin]);
  }
}

void Filter::for_each_piece(const Panels& panels, const Team& team, const Use& use) const {
  const Index depth = std::max<Index>(96 / layer_.taps(), 1);
  const Index pieces = ceil_div(layer_.source_channels, depth);
  const Index bytes = layer_.taps() * depth * panels.most_columns() * kFloatBytes;
  // In the order of a filter that is stored as C_out x C_in x KH x KW.
  const bool by_depth = layer_.direction == Direction::backward && layer_.groups == 1;
  team.run(panels.size() * pieces, bytes, [&](Index task, std::byte* scratch) {
    const Panel panel = panels[by_depth ? task % panels.size() : task / pieces];
    const Range some = piece(by_depth ? task / panels.size() : task % pieces, depth, layer_.source_channels);
    load(panel, some, reinterpret_cast<float*>(scratch));
    use(panel, some, reinterpret_cast<float*>(scratch));
  });
}

void Filter::pack_taps(const Panels& panels, const std::vector<Index>& taps, float* packed,
                       const Team& team) const {
  const Index lanes = layer_.kernels.lanes;
  const Index panel_depth = std::ssize(taps) * layer_.source_channels;
  for_each_piece(panels, team, [&](const Panel& panel, Range depth, const float* piece) {
    const Index floats = panel.vectors * lanes;
    float* const to = packed + matmul::packed_offset(panel, depth.begin, panel_depth, lanes);
    for (Index i = 0; i < std::ssize(taps); ++i) {
      std::copy_n(piece + taps[i] * depth.size() * floats, depth.size() * floats,
                  to + i * layer_.source_channels * floats);
    }
  });
}

void Filter::load_windows(Index group, Range depth, Range channels, const Patch& to) const {
  load_taps(part(group, depth.begin, channels.begin), depth.size(), channels.size(), to);
  for (Index k = 0; !scales_.empty() && k < depth.size(); ++k) {
    const float scale = scales_[group * layer_.source_channels + depth.begin + k];
    for (Index tap = 0; tap < layer_.taps(); ++tap) {
      for (Index c = 0; c < channels.size(); ++c) *to.at(k, tap, c).data *= scale;
    }
  }
}

void Filter::load_across_groups(Range groups, Index k, Index c, float* to, Index tap_step) const {
  const Index columns = layer_.columns.forward.taps;
  layer_.kernels.load(across_groups(groups.begin, k, c),
                      {0, {0, layer_.rows.forward.taps}, {0, columns}, {0, groups.size()}},
                      {to, columns * tap_step, tap_step});
  for (Index tap = 0; !scales_.empty() && tap < layer_.taps(); ++tap) {
    for (Index i = 0; i < groups.size(); ++i) {
      to[tap * tap_step + i] *= scales_[(groups.begin + i) * layer_.source_channels + k];
    }
  }
}

}  // namespace retrograd::cpu::conv
