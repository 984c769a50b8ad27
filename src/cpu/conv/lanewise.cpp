// Depthwise layers, and groups narrower than a vector. A vector then spans several groups, and each lane has
// a filter of its own. The work is cut into strips: sums along a row whose taps lie on neighbouring sources.
#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/tasks.h"

namespace retrograd::cpu::conv {
namespace {

// With larger steps, a block's sources would be mostly unused.
constexpr Index kLargestStep = 64;

// Taps of a column phase whose sources are Sweep::spacing apart.
struct TapRun {
  Index offset;
  Index first;  // In the order of the packed filter.
  Index taps;
};

// How strips cover a column phase. With dilation, `interleave` strips alternate, so that the taps of each
// still fall on its own sources.
struct Sweep {
  const Phase* phase;
  Index interleave;
  Index spacing;
  std::vector<TapRun> runs;
};

// The filter is packed as [vector of channels][source channel of the group][row tap][column tap][lane].
struct Scheme {
  explicit Scheme(const Layer& layer)
      : strip(strip_kernels(layer.kernels.isa)),
        lanes(layer.kernels.lanes),
        channels(layer.groups * layer.width),
        planes(layer.depth / layer.width) {
    for (const Phase& phase : layer.columns.phases) add_sweep(layer.columns, phase);
    row_floats = std::ssize(column_taps) * lanes;
    plane_floats = layer.rows.forward.taps * row_floats;
    vector_floats = layer.depth * plane_floats;
  }

  [[nodiscard]] Index vectors() const { return ceil_div(channels, lanes); }

  StripKernels strip;
  Index lanes;
  Index channels;
  Index planes;  // A depthwise layer with a channel multiplier is a sum of several plain ones.
  std::vector<Sweep> sweeps;
  std::vector<Index> column_taps;
  Index row_floats;
  Index plane_floats;
  Index vector_floats;

 private:
  void add_sweep(const Axis& axis, const Phase& phase) {
    const Index apart = phase.taps.size() > 1 ? phase.taps[1].offset - phase.taps[0].offset : 1;
    Index interleave = apart / std::gcd(apart, axis.source_step);
    if (phase.count < interleave * strip.most_pixels / 2) interleave = 1;
    Sweep sweep{&phase, interleave, interleave * axis.source_step, {}};
    std::vector<Tap> taps = phase.taps;
    const auto residue = [&](const Tap& tap) { return (tap.offset - axis.offsets.begin) % sweep.spacing; };
    std::stable_sort(taps.begin(), taps.end(),
                     [&](const Tap& a, const Tap& b) { return residue(a) < residue(b); });
    for (const Tap& tap : taps) {
      const TapRun* const last = sweep.runs.empty() ? nullptr : &sweep.runs.back();
      if (last == nullptr || last->taps == kMostRunTaps ||
          tap.offset != last->offset + last->taps * sweep.spacing) {
        sweep.runs.push_back({tap.offset, std::ssize(column_taps), 0});
      }
      ++sweep.runs.back().taps;
      column_taps.push_back(tap.index);
    }
    sweeps.push_back(std::move(sweep));
  }
};

class Run {
 public:
  Run(const Layer& layer, const Scheme& scheme, const Call& call)
      : layer_(layer),
        scheme_(scheme),
        call_(call),
        reads_in_place_(call.source.is_native() && scheme.planes == 1 && scheme.channels >= scheme.lanes),
        writes_in_place_(call.epilogue.is_bypassed() && !layer.has_gaps() && scheme.channels >= scheme.lanes),
        slab_(choose_slab()),
        slabs_(std::max<Index>(ceil_div(scheme.channels - scheme.lanes + 1, slab_), 1)),
        pitch_(spread_pitch(std::max(slab_, round_up(channels_of(slabs_ - 1).count, scheme.lanes)))),
        blocks_(choose_blocks()),
        plane_(std::min(layer.rows.most_sources(blocks_.rows), layer.rows.source) *
               std::min(layer.columns.most_sources(blocks_.columns), layer.columns.source) * pitch_) {
    rows_ = scratch_.add<StripRow>(layer.rows.forward.taps * scheme.planes);
    runs_ = scratch_.add<StripRun>(layer.columns.forward.taps);
    sources_ = scratch_.add<float>(reads_in_place_ ? 0 : scheme.planes * plane_);
    sums_ = scratch_.add<float>(writes_in_place_ ? 0 : blocks_.rows * blocks_.columns * pitch_ + kSlack);
  }

  void operator()() const {
    call_.team.run(tasks(), scratch_.bytes(),
                   [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // One image of a block, and a slab of its channels.
  struct Work {
    Block block;
    Block sources;
    Span channels;
    Patch from;  // At the first of `sources`.
    Patch to;
  };

  [[nodiscard]] Index tasks() const { return blocks_.size() * slabs_; }
  // The last slab takes the partial vector too.
  [[nodiscard]] Span channels_of(Index slab) const {
    return {slab * slab_, slab + 1 == slabs_ ? scheme_.channels - slab * slab_ : slab_};
  }
  [[nodiscard]] Span source_channels(Span channels) const {
    return {channels.first * scheme_.planes, channels.count * scheme_.planes};
  }

  // Memory is fastest in long runs: many channels where those are neighbours, and many pixels otherwise.
  [[nodiscard]] Index choose_slab() const {
    const bool channels_last = call_.source.is_channels_last() && call_.epilogue.target.is_channels_last();
    return even_piece(scheme_.channels, channels_last ? 256 : 16, scheme_.lanes);
  }

  [[nodiscard]] Blocks choose_blocks() const {
    const Axis& rows = layer_.rows;
    const Index growth = scheme_.planes * rows.source_step * layer_.columns.source_step;
    const Index halo = reads_in_place_ ? 1 : 3 * (rows.offsets.size() - 1) / rows.source_step + 1;
    const Index least_rows = std::min(halo, kLargestStep) * rows.target_step;
    Index pixels =
        std::max(cache_floats() / 16 / (pitch_ * growth), least_rows * 2 * scheme_.strip.most_pixels);
    pixels = std::min(pixels, rows.target * layer_.columns.target);
    return {layer_, call_.batch, pixels, least_rows};
  }

  // The strip's rows for target row u of `phase`: those that exist.
  [[nodiscard]] std::span<const StripRow> list_rows(const Work& work, const Phase& phase, Index u,
                                                    StripRow* rows) const {
    StripRow* end = rows;
    for (Index plane = 0; plane < scheme_.planes; ++plane) {
      for (const Tap& tap : phase.taps) {
        const Index y = u * layer_.rows.source_step + tap.offset;
        if (!work.sources.rows.holds(y)) continue;
        *end++ = {plane * plane_ + (y - work.sources.rows.begin) * work.from.row,
                  plane * scheme_.plane_floats + tap.index * scheme_.row_floats};
      }
    }
    return {rows, end};
  }

  // The runs for `pixels` sums from column step v on.
  [[nodiscard]] std::span<const StripRun> list_runs(const Work& work, const Sweep& sweep, Index v,
                                                    Index pixels, StripRun* runs) const {
    StripRun* end = runs;
    for (const TapRun& run : sweep.runs) {
      const Index x = v * layer_.columns.source_step + run.offset;
      const Range inside = steps_within(work.sources.columns, x, sweep.spacing, pixels + run.taps - 1);
      if (inside.size() == 0) continue;
      *end++ = {(x - work.sources.columns.begin) * work.from.column, run.first * scheme_.lanes, run.taps,
                (1U << inside.end) - (1U << inside.begin)};
    }
    return {runs, end};
  }

  // Takes each strip of a sweep down the block, so that its sources are reused from the first-level cache.
  void run_sweep(const Work& work, const Sweep& sweep, Strip& strip, std::byte* scratch) const {
    const Axis& rows = layer_.rows;
    const Range vs = layer_.columns.members(*sweep.phase, work.block.columns);
    const Index reach = scheme_.strip.most_pixels * sweep.interleave;
    strip.source_step = sweep.spacing * work.from.column;
    strip.sum_step = sweep.interleave * layer_.columns.target_step * work.to.column;
    for (Index start = vs.begin; start < vs.end; start += reach) {
      for (Index v = start; v < std::min(start + sweep.interleave, vs.end); ++v) {
        strip.pixels = std::min(ceil_div(vs.end - v, sweep.interleave), scheme_.strip.most_pixels);
        strip.runs = list_runs(work, sweep, v, strip.pixels, runs_.in(scratch));
        const Index x = layer_.columns.target_of(*sweep.phase, v) - work.block.columns.begin;
        for (const Phase& phase : rows.phases) {
          const Range us = rows.members(phase, work.block.rows);
          for (Index u = us.begin; u < us.end; ++u) {
            strip.rows = list_rows(work, phase, u, rows_.in(scratch));
            strip.sums = work.to.at(rows.target_of(phase, u) - work.block.rows.begin, x).data;
            scheme_.strip.multiply(strip);
          }
        }
      }
    }
  }

  [[nodiscard]] Patch stage(const Block& sources, Span channels, float* to) const {
    if (reads_in_place_) return call_.source.patch(sources.box(sources.images.begin, channels));
    const Patch patch{to, sources.columns.size() * pitch_, pitch_};
    // What earlier calls left in unused lanes may be slow to compute with.
    if (channels.count < scheme_.lanes) std::fill_n(to, scheme_.planes * plane_, 0.0F);
    for (Index plane = 0; plane < scheme_.planes; ++plane) {
      const Span of_plane{channels.first * scheme_.planes + plane, channels.count, scheme_.planes};
      layer_.kernels.load(call_.source, sources.box(sources.images.begin, of_plane),
                          patch.at(0, 0, plane * plane_));
    }
    return patch;
  }

  // Queues the next task's memory, and returns the steps that each vector of each strip should take.
  Index look_ahead(Index task, const Work& work, Lookahead& lookahead) const {
    if (task + 1 == tasks()) return 0;
    const Block next = blocks_[(task + 1) / slabs_];
    const Span channels = channels_of((task + 1) % slabs_);
    lookahead.push(call_.source, next.sources(layer_).box(next.images.begin, source_channels(channels)));
    lookahead.push(call_.epilogue, next.box(next.images.begin, channels));
    const Index strips =
        work.block.rows.size() * ceil_div(work.block.columns.size(), scheme_.strip.most_pixels);
    const Index rows = ceil_div(layer_.rows.forward.taps, layer_.rows.target_step);
    return ceil_div(lookahead.steps(), strips * rows * ceil_div(work.channels.count, scheme_.lanes));
  }

  void compute(Index task, std::byte* scratch) const {
    const Block block = blocks_[task / slabs_];
    const Block sources = block.sources(layer_);
    const Span channels = channels_of(task % slabs_);
    const Box box = block.box(block.images.begin, channels);
    const Patch buffer{sums_.in(scratch), block.columns.size() * pitch_, pitch_};
    if (layer_.has_gaps()) std::fill_n(buffer.data, block.rows.size() * buffer.row, 0.0F);
    const Work work{block, sources, channels, stage(sources, channels, sources_.in(scratch)),
                    writes_in_place_ ? call_.epilogue.target.patch(box) : buffer};
    Lookahead lookahead;
    Strip strip{};
    strip.source = work.from.data;
    strip.filter = call_.packed + channels.first / scheme_.lanes * scheme_.vector_floats;
    strip.filter_step = scheme_.vector_floats;
    strip.group = layer_.width;
    strip.turn_step = scheme_.plane_floats;
    strip.channels = std::max(channels.count, scheme_.lanes);
    strip.lookahead = &lookahead;
    strip.lookahead_steps = look_ahead(task, work, lookahead);
    for (const Sweep& sweep : scheme_.sweeps) run_sweep(work, sweep, strip, scratch);
    if (!writes_in_place_) layer_.kernels.finish(call_.epilogue, box, buffer);
  }

  const Layer& layer_;
  const Scheme& scheme_;
  const Call& call_;
  bool reads_in_place_;
  bool writes_in_place_;
  Index slab_;  // Channels.
  Index slabs_;
  Index pitch_;  // Of pixels in scratch.
  Blocks blocks_;
  Index plane_;  // Floats in a staged plane.

  ScratchMap scratch_;
  Slot<StripRow> rows_;
  Slot<StripRun> runs_;
  Slot<float> sources_;
  Slot<float> sums_;
};

class Lanewise final : public Algorithm {
 public:
  explicit Lanewise(const Layer& layer) : layer_(layer), scheme_(layer) {}

  [[nodiscard]] double cycles() const override {
    const double products =
        layer_.rows.products() * layer_.columns.products() * static_cast<double>(layer_.depth);
    const auto stores = static_cast<double>(layer_.rows.target * layer_.columns.target);
    return static_cast<double>(layer_.batch * scheme_.vectors()) * (0.75 * products + 4 * stores);
  }
  [[nodiscard]] Index packed_floats() const override { return scheme_.vectors() * scheme_.vector_floats; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return true; }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, strips of ", scheme_.strip.most_pixels, " pixels by ",
                  scheme_.lanes / layer_.width, " groups");
  }

  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index lanes = scheme_.lanes;
    const Index width = layer_.width;
    team.run(scheme_.vectors(), layer_.taps() * lanes * kFloatBytes, [&](Index vector, std::byte* scratch) {
      // The last vector overlaps the one before, as it does in the kernel.
      const Index first = std::max<Index>(std::min(vector * lanes, scheme_.channels - lanes), 0);
      const Range groups{first / width, std::min(first + lanes, scheme_.channels) / width};
      auto* const taps = reinterpret_cast<float*>(scratch);
      float* const to = packed + vector * scheme_.vector_floats;
      if (scheme_.channels < lanes) std::fill_n(to, scheme_.vector_floats, 0.0F);
      for (Index k = 0; k < layer_.depth; ++k) {
        for (Index c = 0; c < width; ++c) {
          filter.load_across_groups(groups, k, c, taps, lanes);
          scatter(taps, groups.size(), to + (k ^ c) * scheme_.plane_floats + c);
        }
      }
    });
  }

  void run(const Call& call) const override { Run(layer_, scheme_, call)(); }

 private:
  // From taps[tap][group] to one lane of each group.
  void scatter(const float* taps, Index groups, float* to) const {
    for (Index a = 0; a < layer_.rows.forward.taps; ++a) {
      for (const Index b : scheme_.column_taps) {
        const float* const from = taps + (a * layer_.columns.forward.taps + b) * scheme_.lanes;
        for (Index i = 0; i < groups; ++i) to[i * layer_.width] = from[i];
        to += scheme_.lanes;
      }
    }
  }

  const Layer& layer_;
  Scheme scheme_;
};

}  // namespace

std::unique_ptr<Algorithm> make_lanewise(const Layer& layer) {
  const auto applies = [](const Axis& axis) {
    return !axis.phases.empty() && std::max(axis.forward.stride, axis.forward.dilation) <= kLargestStep;
  };
  const bool narrow = layer.width == layer.depth && layer.width < layer.kernels.lanes &&
                      std::has_single_bit(static_cast<std::uint64_t>(layer.width));
  const bool fits = layer.groups > 1 && (layer.width == 1 || narrow);
  return fits && applies(layer.rows) && applies(layer.columns) ? std::make_unique<Lanewise>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
