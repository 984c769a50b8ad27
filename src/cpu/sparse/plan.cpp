#include "cpu/sparse/plan.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/tasks.h"
#include "cpu/sparse/kernel.h"

namespace retrograd::cpu::sparse {
namespace {

using conv::Axis;
using conv::Block;
using conv::kFloatBytes;
using conv::Layer;
using conv::Phase;
using conv::Range;
using conv::Span;
using conv::Tap;
using conv::Tensor;

constexpr Index kLargestStep = 4;

// Each chunk of a panel comes to the first-level cache once for this many pixels.
constexpr Index kLeastPixels = 32;
constexpr Index kMostPixels = 256;

// Per pixel, vector and step of depth, where the dense tile takes 0.5.
constexpr double kCyclesPerProduct = 0.33;

conv::Panels panels_of(const Layer& layer) {
  const Index lanes = layer.kernels.lanes;
  return {1, layer.width, lanes, ceil_div(layer.width, kMostVectors * lanes)};
}

std::vector<Phase> all_phases(const Axis& axis) {
  std::vector<Phase> phases;
  for (Index first = 0; first < std::min(axis.target_step, axis.target); ++first) {
    phases.push_back({first, ceil_div(axis.target - first, axis.target_step), {}});
  }
  for (const Phase& phase : axis.phases) phases[phase.first] = phase;
  return phases;
}

// The u among `some` for which a tap meets a source. Padding is skipped like any other zero.
Range reached(const Axis& axis, const Tap& tap, Range some) {
  const Range all = conv::steps_within({0, axis.source}, tap.offset, axis.source_step, some.end);
  return {std::max(all.begin, some.begin), all.end};
}

// For one image.
double cycles(const Layer& layer) {
  const auto products = [](const Axis& axis) {
    Index sum = 0;
    for (const Phase& phase : axis.phases) {
      for (const Tap& tap : phase.taps) sum += reached(axis, tap, {0, phase.count}).size();
    }
    return static_cast<double>(sum);
  };
  return products(layer.rows) * products(layer.columns) * kCyclesPerProduct *
         static_cast<double>(layer.depth * ceil_div(layer.width, layer.kernels.lanes));
}

}  // namespace

// A task is one panel on one block. It stages nothing, so small tasks cost little.
class Plan::Run {
 public:
  Run(const Plan& plan, const ConstView& source, const conv::Epilogue& epilogue, const Team& team)
      : plan_(plan),
        layer_(plan.layer_),
        source_(source),
        epilogue_(epilogue),
        fetched_(epilogue.add ? epilogue.add : epilogue.target),
        multiply_(multiply_kernel(layer_.kernels.isa)),
        blocks_(choose_blocks(source.shape()[0], team)) {
    const Index pixels =
        blocks_.images * layer_.rows.most_steps(blocks_.rows) * layer_.columns.most_steps(blocks_.columns);
    list_ = scratch_.add<Pixel>(pixels + kPixelsAhead);
    sums_ = scratch_.add<float>(pixels * plan.panels_.most_floats() + conv::kSlack);
  }

  void operator()(const Team& team) const {
    const Index panels = plan_.panels_.size();
    scratch_.run(team, blocks_.size() * panels, [&](Index task, std::byte* scratch) {
      const Block block = blocks_[task / panels];
      const conv::Panel& panel = plan_.panels_[task % panels];
      const float* filter = plan_.packed_->data() + panel.start * layer_.kernels.lanes * plan_.panel_depth_;
      for (const Phase& down : plan_.row_phases_) {
        for (const Phase& across : plan_.column_phases_) {
          const Block members{block.images, layer_.rows.members(down, block.rows),
                              layer_.columns.members(across, block.columns)};
          const Work work{down, across, members, panel, panel.vectors * layer_.kernels.lanes};
          sum(work, filter, scratch);
          finish(work, sums_.in(scratch));
          filter += work.taps() * layer_.depth * work.floats;
        }
      }
    });
  }

 private:
  // The targets of one phase in a block, counted as that phase counts them. Their sums lie densely.
  struct Work {
    [[nodiscard]] Index taps() const { return std::ssize(down.taps) * std::ssize(across.taps); }

    const Phase& down;
    const Phase& across;
    Block members;
    const conv::Panel& panel;
    Index floats;  // Per pixel.
  };

  [[nodiscard]] conv::Blocks choose_blocks(Index batch, const Team& team) const {
    const Index phases = layer_.rows.target_step * layer_.columns.target_step;
    for (Index pixels = kMostPixels;; pixels = pixels * 3 / 4) {
      const conv::Blocks blocks(layer_, batch, pixels * phases, 1);
      if (team.is_even(blocks.size() * plan_.panels_.size()) || pixels <= kLeastPixels) return blocks;
    }
  }

  // The pixels for which a tap meets a source.
  [[nodiscard]] std::span<const Pixel> list(const Work& work, const Tap& a, const Tap& b,
                                            Pixel* pixels) const {
    const Axis& rows = layer_.rows;
    const Axis& columns = layer_.columns;
    const Block& all = work.members;
    const Range us = reached(rows, a, all.rows);
    const Range vs = reached(columns, b, all.columns);
    const auto offset = [](const Tensor& tensor, Index n, Index y, Index x) {
      return (n * tensor.image + y * tensor.row + x * tensor.column) / kFloatBytes;
    };
    const Pixel step{offset(source_, 0, 0, columns.source_step), work.floats,
                     offset(fetched_, 0, 0, columns.target_step)};
    Pixel* end = pixels;
    for (Index n = all.images.begin; n < all.images.end; ++n) {
      for (Index u = us.begin; u < us.end; ++u) {
        const Index row = (n - all.images.begin) * all.rows.size() + u - all.rows.begin;
        const Pixel first{offset(source_, n, u * rows.source_step + a.offset, b.offset),
                          (row * all.columns.size() - all.columns.begin) * work.floats,
                          offset(fetched_, n, rows.target_of(work.down, u), work.across.first)};
        for (Index v = vs.begin; v < vs.end; ++v) {
          *end++ = {first.source + v * step.source, first.sums + v * step.sums,
                    first.target + v * step.target};
        }
      }
    }
    if (end != pixels) std::fill_n(end, kPixelsAhead, end[-1]);
    return {pixels, end};
  }

  void sum(const Work& work, const float* filter, std::byte* scratch) const {
    float* const sums = sums_.in(scratch);
    const float* const target =
        fetched_.is_native() ? fetched_.floats_at(0, 0, 0, work.panel.channels.begin) : nullptr;
    const float* const end = filter + work.taps() * layer_.depth * work.floats;
    const auto clear = [&] { std::fill_n(sums, work.members.pixels() * work.floats, 0.0F); };
    if (work.taps() == 0) clear();
    bool has_begun = false;
    for (const Tap& a : work.down.taps) {
      for (const Tap& b : work.across.taps) {
        const std::span<const Pixel> pixels = list(work, a, b, list_.in(scratch));
        if (!has_begun && std::ssize(pixels) < work.members.pixels()) {
          clear();
          has_begun = true;
        }
        for (Index k = 0; k < layer_.depth; k += kChunkDepth) {
          const Index depth = std::min(layer_.depth - k, kChunkDepth);
          const float* const panel = std::exchange(filter, filter + depth * work.floats);
          multiply_({.pixels = pixels,
                     .source = source_.floats_at(0, 0, 0, k),
                     .depth = depth,
                     .panel = panel,
                     .vectors = work.panel.vectors,
                     .sums = sums,
                     .accumulate = std::exchange(has_begun, true),
                     .target = filter == end ? target : nullptr});
        }
      }
    }
  }

  void finish(const Work& work, float* sums) const {
    const auto& [images, us, vs] = work.members;
    const Span rows{layer_.rows.target_of(work.down, us.begin), us.size(), layer_.rows.target_step};
    const Span columns{layer_.columns.target_of(work.across, vs.begin), vs.size(),
                       layer_.columns.target_step};
    const Span channels{work.panel.channels.begin, work.panel.channels.size()};
    const Index row = vs.size() * work.floats;
    for (Index n = images.begin; n < images.end; ++n, sums += us.size() * row) {
      layer_.kernels.finish(epilogue_, {n, rows, columns, channels}, {sums, row, work.floats});
    }
  }

  const Plan& plan_;
  const Layer& layer_;
  Tensor source_;
  const conv::Epilogue& epilogue_;
  Tensor fetched_;  // What the epilogue would wait for. An addend is mostly the target too.
  Multiply multiply_;
  conv::Blocks blocks_;

  ScratchMap scratch_;
  Slot<Pixel> list_;
  Slot<float> sums_;
};

bool Plan::applies(const Layer& layer) {
  const auto fits = [](const Axis& axis) { return !axis.phases.empty() && axis.target_step <= kLargestStep; };
  const Index lanes = layer.kernels.lanes;
  return layer.groups == 1 && layer.depth % lanes == 0 && ceil_div(layer.width, lanes) >= kLeastVectors &&
         fits(layer.rows) && fits(layer.columns);
}

bool Plan::pays(const Layer& layer, ConvAlgorithm wanted) {
  // Each product needs a load. AVX2 cores have as many ports for those as for products, and the others either
  // have fewer or cannot hold a chunk of a panel in their first-level cache.
  if (layer.kernels.isa != Isa::avx2 || !applies(layer) || layer.depth < kChunkDepth) return false;
  if (layer.batch * layer.rows.phases[0].count * layer.columns.phases[0].count < kLeastPixels) return false;
  if (wanted == ConvAlgorithm::winograd) return false;
  if (!conv::may_use_winograd(wanted)) return true;
  const auto winograd = conv::make_winograd(layer, 4);
  return !winograd || cycles(layer) * static_cast<double>(layer.batch) < winograd->cycles();
}

Plan::Plan(Layer layer, const conv::Packer& packer, Executor* executor)
    : layer_(std::move(layer)),
      panels_(panels_of(layer_)),
      row_phases_(all_phases(layer_.rows)),
      column_phases_(all_phases(layer_.columns)) {
  const std::vector<Index> taps = conv::taps_in_order(layer_);
  panel_depth_ = std::ssize(taps) * layer_.depth;
  const Index floats = panels_.vectors() * layer_.kernels.lanes * panel_depth_;
  packed_ = packer({"sparse " + conv::name_taps(layer_), floats, [&](const ConvFilter& filter, float* to) {
                      conv::Filter(layer_, filter)
                          .pack_taps(panels_, taps, to, Team(executor, static_cast<double>(floats)));
                    }});
}

void Plan::run(const ConstView& source, conv::Epilogue epilogue, Executor* executor) const {
  const Index batch = source.shape()[0];
  if (batch == 0) return;
  epilogue.set_bit_strides(layer_.width, layer_.rows.target, layer_.columns.target, layer_.kernels.lanes);
  const Team team(executor, cycles(layer_) * static_cast<double>(batch) / conv::kCyclesPerNanosecond);
  Run(*this, source, epilogue, team)(team);
}

std::string Plan::describe() const {
  return concat("direct, skipping zeros, in panels of up to ", panels_.most_floats(), " channels, ",
                to_string(layer_.kernels.isa));
}

}  // namespace retrograd::cpu::sparse
