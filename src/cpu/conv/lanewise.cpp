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
    const float* filter;
  };

  [[nodiscard]] Index tasks() const { return blocks_.size() * slabs_; }
  // The last slab takes the partial vector too.
  [[nodiscard]] Span channels_of(Index slab) const {
    return {slab * slab_, slab + 1 == slabs_ ? scheme_.channels - slab * slab_ : slab_};
  }

  // Memory is fastest in long runs: many pixels of a few planes, or else many channels. With enough
  // arithmetic on each source, it matters more that the sources stay in the first-level cache.
  [[nodiscard]] Index choose_slab() const {
    const bool channels_last = call_.source.is_channels_last() && call_.epilogue.target.is_channels_last();
    const bool busy = layer_.taps() >= 16 * layer_.rows.target_step * layer_.columns.target_step;
    return even_piece(scheme_.channels, !channels_last ? 16 : busy ? 64 : 512, scheme_.lanes);
  }

  [[nodiscard]] Blocks choose_blocks() const {
    const Axis& rows = layer_.rows;
    const Index growth = scheme_.planes * rows.source_step * layer_.columns.source_step;
    const Index halo = reads_in_place_ ? 1 : 3 * (rows.offsets.size() - 1) / rows.source_step + 1;
    const Index least_rows = std::min(halo, kLargestStep) * rows.target_step;
    Index pixels =
        std::max(cache_floats() / 8 / (pitch_ * growth), least_rows * 2 * scheme_.strip.most_pixels);
    pixels = std::min(pixels, rows.target * layer_.columns.target);
    return {layer_, call_.batch, pixels, least_rows};
  }

  // Takes a strip down the rows of each phase, so that its sources are reused from the first-level cache.
  void run_down(const Work& work, Index x, bool first_visit, Strips& strips, StripRow* filter_rows) const {
    const Axis& rows = layer_.rows;
    for (const Phase& phase : rows.phases) {
      const Range us = rows.members(phase, work.block.rows);
      if (us.size() == 0) continue;
      StripRow* end = filter_rows;
      for (Index plane = 0; plane < scheme_.planes; ++plane) {
        for (const Tap& tap : phase.taps) {
          *end++ = {us.begin * rows.source_step + tap.offset - work.sources.rows.begin, plane * plane_,
                    plane * scheme_.plane_floats + tap.index * scheme_.row_floats};
        }
      }
      strips.filter_rows = {filter_rows, end};
      strips.sums.data = work.to.at(rows.target_of(phase, us.begin) - work.block.rows.begin, x).data;
      strips.count = us.size();
      strips.fetches_sources = reads_in_place_ && first_visit && &phase == rows.phases.data();
      scheme_.strip.multiply(strips);
    }
  }

  void run_sweep(const Work& work, const Sweep& sweep, Strips& strips, StripRow* filter_rows) const {
    const Axis& columns = layer_.columns;
    const Range vs = columns.members(*sweep.phase, work.block.columns);
    const Index reach = scheme_.strip.most_pixels * sweep.interleave;
    strips.source.column = sweep.spacing * work.from.column;
    strips.sums.column = sweep.interleave * columns.target_step * work.to.column;
    for (Index start = vs.begin; start < vs.end; start += reach) {
      for (Index v = start; v < std::min(start + sweep.interleave, vs.end); ++v) {
        strips.pixels = std::min(ceil_div(vs.end - v, sweep.interleave), scheme_.strip.most_pixels);
        for (const TapRun& run : sweep.runs) {
          const Index x = v * columns.source_step + run.offset;
          const Range inside =
              steps_within(work.sources.columns, x, sweep.spacing, strips.pixels + run.taps - 1);
          strips.first_source = (x - work.sources.columns.begin) * work.from.column;
          strips.present = (1U << inside.end) - (1U << inside.begin);
          strips.taps = run.taps;
          strips.filter = work.filter + run.first * scheme_.lanes;
          strips.accumulate = &run != sweep.runs.data();
          run_down(work, columns.target_of(*sweep.phase, v) - work.block.columns.begin,
                   &sweep == scheme_.sweeps.data(), strips, filter_rows);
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

  void compute(Index task, std::byte* scratch) const {
    const Block block = blocks_[task / slabs_];
    const Block sources = block.sources(layer_);
    const Span channels = channels_of(task % slabs_);
    const Box box = block.box(block.images.begin, channels);
    const Patch buffer{sums_.in(scratch), block.columns.size() * pitch_, pitch_};
    if (layer_.has_gaps()) std::fill_n(buffer.data, block.rows.size() * buffer.row, 0.0F);
    const Work work{block,
                    sources,
                    channels,
                    stage(sources, channels, sources_.in(scratch)),
                    writes_in_place_ ? call_.epilogue.target.patch(box) : buffer,
                    call_.packed + channels.first / scheme_.lanes * scheme_.vector_floats};
    Strips strips{};
    strips.source = work.from;
    // The hardware follows a stream of stores, unless it skips pixels.
    strips.fetches_sums = writes_in_place_ && layer_.columns.target_step > 1 && layer_.width == 1;
    strips.rows = sources.rows.size();
    strips.row_step = layer_.rows.source_step;
    strips.filter_step = scheme_.vector_floats;
    strips.group = layer_.width;
    strips.turn_step = scheme_.plane_floats;
    strips.channels = std::max(channels.count, scheme_.lanes);
    strips.sums.row = layer_.rows.target_step * work.to.row;
    for (const Sweep& sweep : scheme_.sweeps) run_sweep(work, sweep, strips, rows_.in(scratch));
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
          const Index turn = width == 1 ? k : (c - k - 1 + width) % width;
          filter.load_across_groups(groups, k, c, taps, lanes);
          scatter(taps, groups.size(), to + turn * scheme_.plane_floats + k % width);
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
