// Depthwise layers, and groups no wider than a vector. A vector then spans whole groups, and each lane has
// a filter of its own. Where no stencil fits, the work is cut into strips: sums along a row whose taps lie on
// neighbouring sources.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/stencils.h"
#include "cpu/conv/kernels/stencil.h"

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

// Runs of equal length that a strip sums before it stores. Their number bounds the rounding error.
using RunSet = std::vector<TapRun>;
constexpr Index kMostRuns = 8;

// How strips cover a column phase. With dilation, `interleave` strips alternate, so that the taps of each
// still fall on its own sources.
struct Sweep {
  const Phase* phase;
  Index interleave;
  Index spacing;
  std::vector<RunSet> sets;
};

// The filter is packed as [vector of channels][source channel of the group][row tap][column tap][lane].
struct Scheme {
  explicit Scheme(const Layer& layer)
      : strip(strip_kernels(layer.kernels.isa)),
        lanes(layer.kernels.lanes),
        channels(layer.groups * layer.target_channels),
        planes(layer.source_channels / layer.target_channels),
        stencil(find_stencil(layer)) {
    for (Index tap = 0; tap < layer.rows.forward.taps; ++tap) row_taps.push_back(tap);
    if (stencil) {
      if (stencil_is_flipped(layer)) std::reverse(row_taps.begin(), row_taps.end());
      column_taps = row_taps;
    } else {
      for (const Phase& phase : layer.columns.phases) add_sweep(layer.columns, phase);
    }
    row_floats = std::ssize(column_taps) * lanes;
    plane_floats = layer.rows.forward.taps * row_floats;
    vector_floats = layer.source_channels * plane_floats;
  }

  [[nodiscard]] Index vectors() const { return ceil_div(channels, lanes); }

  StripKernels strip;
  Index lanes;
  Index channels;
  Index planes;  // A depthwise layer with a channel multiplier is a sum of several plain ones.
  std::optional<std::size_t> stencil;
  std::vector<Sweep> sweeps;  // Only without a stencil.
  std::vector<Index> row_taps;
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
    std::vector<TapRun> runs;
    for (const Tap& tap : taps) {
      if (runs.empty() || runs.back().taps == kMostRunTaps ||
          tap.offset != runs.back().offset + runs.back().taps * sweep.spacing) {
        runs.push_back({tap.offset, std::ssize(column_taps), 0});
      }
      ++runs.back().taps;
      column_taps.push_back(tap.index);
    }
    for (const TapRun& run : runs) {
      if (sweep.sets.empty() || std::ssize(sweep.sets.back()) == kMostRuns ||
          sweep.sets.back()[0].taps != run.taps)
        sweep.sets.emplace_back();
      sweep.sets.back().push_back(run);
    }
    sweeps.push_back(std::move(sweep));
  }
};

class LanewiseTasks {
 public:
  LanewiseTasks(const Layer& layer, const Scheme& scheme, const Call& call)
      : layer_(layer),
        scheme_(scheme),
        call_(call),
        reads_in_place_(call.source.is_native() && scheme.planes == 1 && scheme.channels >= scheme.lanes),
        writes_in_place_(may_write(call.epilogue)),
        exceeds_cache_(call.exceeds_cache(layer)),
        slab_(choose_slab()),
        slabs_(std::max<Index>(ceil_div(scheme.channels - scheme.lanes + 1, slab_), 1)),
        pitch_(spread_pitch(std::max(slab_, round_up(channels_of(slabs_ - 1).count, scheme.lanes)))),
        blocks_(choose_blocks()),
        plane_(std::min(layer.rows.most_sources(blocks_.rows), layer.rows.source) *
               std::min(layer.columns.most_sources(blocks_.columns), layer.columns.source) * pitch_) {
    rows_ = scratch_.add<StripRow>(layer.rows.forward.taps * scheme.planes * kMostRuns);
    phases_ = scratch_.add<RowPhase>(std::ssize(layer.rows.phases));
    spare_ = scratch_.add<float>(2 * pitch_);
    sources_ = scratch_.add<float>(reads_in_place_ ? 0 : scheme.planes * plane_);
    sums_ = scratch_.add<float>(writes_in_place_ ? 0 : blocks_.rows * blocks_.columns * pitch_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // A phase of the rows, and those of its members that lie in a block.
  struct RowPhase {
    const Phase* phase;
    Range members;
  };

  // What the strips of one task share.
  struct Lists {
    std::span<const RowPhase> phases;
    StripRow* filter_rows;
  };

  [[nodiscard]] Index tasks() const { return blocks_.size() * slabs_; }
  // The last slab takes the partial vector too.
  [[nodiscard]] Span channels_of(Index slab) const {
    return {slab * slab_, slab + 1 == slabs_ ? scheme_.channels - slab * slab_ : slab_};
  }

  // A strip can round its sums to 16 bits as it stores them, unless a later set has yet to add to them.
  [[nodiscard]] bool may_write(const Epilogue& epilogue) const {
    const bool final = std::all_of(scheme_.sweeps.begin(), scheme_.sweeps.end(),
                                   [](const Sweep& sweep) { return sweep.sets.size() == 1; });
    return epilogue.is_plain() && epilogue.target.is_channels_last() &&
           (final || epilogue.target.is_native()) && !layer_.has_gaps() && scheme_.channels >= scheme_.lanes;
  }

  // Memory is fastest in long runs: many pixels of a few planes, or else many channels. With enough
  // arithmetic on each source, it matters more that the sources stay in the first-level cache.
  [[nodiscard]] Index choose_slab() const {
    const bool channels_last = call_.source.is_channels_last() && call_.epilogue.target.is_channels_last();
    const bool busy = layer_.rows.forward.taps > 1 &&
                      layer_.taps() >= 16 * layer_.rows.target_step * layer_.columns.target_step;
    constexpr Index kPlanarFloats = 16384;
    const Index planes =
        std::clamp<Index>(kPlanarFloats / (layer_.rows.target * layer_.columns.target) / 16 * 16, 16, 128);
    // A stencil reads the slab's filter for each patch. That of groups must stay in the first-level cache.
    const Index in_stencil = layer_.target_channels > 1
                                 ? std::max<Index>(8192 / (layer_.taps() * layer_.target_channels), 64)
                                 : 2048;
    return even_piece(scheme_.channels,
                      !channels_last    ? planes
                      : scheme_.stencil ? in_stencil
                      : busy            ? 64
                                        : 512,
                      scheme_.lanes);
  }

  [[nodiscard]] Blocks choose_blocks() const {
    const Axis& rows = layer_.rows;
    const Index growth = scheme_.planes * rows.source_step * layer_.columns.source_step;
    const Index halo = reads_in_place_ ? 1 : 3 * (rows.offsets.size() - 1) / rows.source_step + 1;
    const Index multiple = scheme_.stencil ? kStencils[*scheme_.stencil].rows : 1;
    // With one row of sources, long rows of targets matter more than whole steps.
    const Index least_rows =
        std::max(rows.source > 1 ? std::min(halo, kLargestStep) * rows.target_step : 1, multiple);
    Index pixels = rows.target * layer_.columns.target;
    if (!scheme_.stencil || !reads_in_place_ || !writes_in_place_) {
      pixels = std::min(pixels, std::max(layer_.caches.operand_floats() / (pitch_ * growth),
                                         least_rows * 2 * scheme_.strip.most_pixels));
    }
    for (Index least = least_rows;; least = std::max<Index>(least * 3 / 4, 1), pixels = pixels * 7 / 8) {
      const Blocks blocks(layer_, call_.batch, pixels, least, multiple);
      if (call_.team.is_even(blocks.size() * slabs_) || pixels <= layer_.columns.target) return blocks;
    }
  }

  // Takes a strip down the rows of each phase, so that its sources are reused from the first-level cache.
  // `runs` are those of a filter row, counted from its start.
  void run_down(const LaneWork& work, Index x, std::span<const StripRow> runs, bool first_visit,
                Strips& strips, const Lists& lists) const {
    const Axis& rows = layer_.rows;
    for (const auto& [phase, us] : lists.phases) {
      StripRow* end = lists.filter_rows;
      for (Index plane = 0; plane < scheme_.planes; ++plane) {
        for (const Tap& tap : phase->taps) {
          const Index y = us.begin * rows.source_step + tap.offset - work.sources.rows.begin;
          const Index filter = plane * scheme_.plane_floats + tap.index * scheme_.row_floats;
          for (const StripRow& run : runs)
            *end++ = {y, plane * plane_ + run.source, filter + run.filter, run.present};
        }
      }
      strips.filter_rows = {lists.filter_rows, end};
      strips.sums.data = work.to.at(0, rows.target_of(*phase, us.begin) - work.block.rows.begin, x, 0);
      strips.count = us.size();
      strips.prefetches_sources = work.prefetches_sources && first_visit && phase == rows.phases.data();
      scheme_.strip.multiply(strips);
    }
  }

  void run_sweep(const LaneWork& work, const Sweep& sweep, Strips& strips, const Lists& lists) const {
    const Axis& columns = layer_.columns;
    const Range vs = columns.members(*sweep.phase, work.block.columns);
    const Index reach = scheme_.strip.most_pixels * sweep.interleave;
    strips.source.column = sweep.spacing * work.from.column;
    strips.sums.column = sweep.interleave * columns.target_step * work.to.column;
    if (layer_.rows.source == 1 && layer_.rows.target == 1) {
      // The strip to prefetch lies beside this one, not below.
      strips.source.row = scheme_.strip.most_pixels * strips.source.column;
      strips.sums.row = scheme_.strip.most_pixels * strips.sums.column;
      strips.prefetches_sums = work.prefetches_targets;
    }
    for (Index start = vs.begin; start < vs.end; start += reach) {
      for (Index v = start; v < std::min(start + sweep.interleave, vs.end); ++v) {
        strips.pixels = std::min(ceil_div(vs.end - v, sweep.interleave), scheme_.strip.most_pixels);
        for (const RunSet& set : sweep.sets) {
          std::array<StripRow, kMostRuns> runs;
          std::size_t count = 0;
          for (const TapRun& run : set) {
            const Index x = v * columns.source_step + run.offset;
            const Range inside =
                steps_within(work.sources.columns, x, sweep.spacing, strips.pixels + run.taps - 1);
            if (inside.size() == 0 && count > 0) continue;
            runs[count++] = {0, (x - work.sources.columns.begin) * work.from.column,
                             run.first * scheme_.lanes, (1U << inside.end) - (1U << inside.begin)};
          }
          strips.taps = set[0].taps;
          strips.accumulate = &set != sweep.sets.data();
          run_down(work, columns.target_of(*sweep.phase, v) - work.block.columns.begin,
                   std::span(runs).first(count), &sweep == scheme_.sweeps.data(), strips, lists);
        }
      }
    }
  }

  [[nodiscard]] Patch stage(const Block& sources, Span channels, float* to) const {
    if (reads_in_place_) return call_.source.patch(sources.box(sources.images.begin, channels));
    const Patch patch{to, sources.columns.size() * pitch_, pitch_};
    // Unused lanes are cleared, since a subnormal left there by an earlier call would be slow.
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
    const Patch from = stage(sources, channels, sources_.in(scratch));
    const Tensor to = writes_in_place_ ? call_.epilogue.target.part(box) : Tensor(buffer);
    const LaneWork work{.block = block,
                        .sources = sources,
                        .channels = std::max(channels.count, scheme_.lanes),
                        .from = from,
                        .to = to,
                        .filter = call_.packed + channels.first / scheme_.lanes * scheme_.vector_floats,
                        .prefetches_sources = reads_in_place_ && exceeds_cache_,
                        .prefetches_targets = writes_in_place_ && exceeds_cache_};
    if (scheme_.stencil) {
      run_stencil(layer_, *scheme_.stencil, work, spare_.in(scratch));
    } else {
      run_strips(work, scratch);
    }
    if (!writes_in_place_) layer_.kernels.finish(call_.epilogue, box, buffer);
  }

  void run_strips(const LaneWork& work, std::byte* scratch) const {
    RowPhase* end = phases_.in(scratch);
    for (const Phase& phase : layer_.rows.phases) {
      if (const Range members = layer_.rows.members(phase, work.block.rows); members.size() > 0)
        *end++ = {&phase, members};
    }
    const Lists lists{{phases_.in(scratch), end}, rows_.in(scratch)};
    Strips strips{};
    strips.source = work.from;
    // The hardware follows a stream of stores, unless it skips pixels.
    strips.prefetches_sums =
        work.prefetches_targets && layer_.columns.target_step > 1 && layer_.target_channels == 1;
    strips.rows = work.sources.rows.size();
    strips.row_step = layer_.rows.source_step;
    strips.filter = work.filter;
    strips.filter_step = scheme_.vector_floats;
    strips.group_channels = layer_.target_channels;
    strips.turn_step = scheme_.plane_floats;
    strips.channels = work.channels;
    strips.sums = work.to;
    strips.sums.row *= layer_.rows.target_step;
    for (const Sweep& sweep : scheme_.sweeps) run_sweep(work, sweep, strips, lists);
  }

  const Layer& layer_;
  const Scheme& scheme_;
  const Call& call_;
  bool reads_in_place_;
  bool writes_in_place_;
  bool exceeds_cache_;
  Index slab_;  // Channels.
  Index slabs_;
  Index pitch_;  // Of pixels in scratch.
  Blocks blocks_;
  Index plane_;  // Floats in a staged plane.

  ScratchMap scratch_;
  Slot<StripRow> rows_;
  Slot<RowPhase> phases_;
  Slot<float> spare_;
  Slot<float> sources_;
  Slot<float> sums_;
};

class Lanewise final : public Algorithm {
 public:
  explicit Lanewise(const Layer& layer) : layer_(layer), scheme_(layer) {}

  [[nodiscard]] Work work() const override {
    const double vectors = real(layer_.batch * scheme_.vectors());
    const double sources = real(layer_.rows.source * layer_.columns.source);
    const double targets = real(layer_.rows.target * layer_.columns.target);
    // Planes are gathered lane by lane, and less than a vector is copied in and out pixel by pixel.
    const Index gather =
        scheme_.planes > 1 ? scheme_.planes * (std::min(scheme_.channels, scheme_.lanes) + 16) : 0;
    const Index copy = scheme_.channels < scheme_.lanes ? 6 : 0;
    return {.multiplier = scheme_.stencil ? Multiplier::stencil : Multiplier::strip,
            .products =
                vectors * layer_.rows.products() * layer_.columns.products() * real(layer_.source_channels),
            .moves = vectors * (sources * real(gather + copy) + targets * real(4 + copy))};
  }
  [[nodiscard]] Index packed_floats() const override { return scheme_.vectors() * scheme_.vector_floats; }
  [[nodiscard]] std::string packing_order() const override {
    std::string order = concat("lanewise ", scheme_.row_taps.front());
    for (const Index tap : scheme_.column_taps) order += concat(" ", tap);
    return order;
  }
  [[nodiscard]] bool finishes_whole_vectors() const override { return true; }
  [[nodiscard]] std::string describe() const override {
    if (scheme_.stencil) {
      const Stencil& stencil = kStencils[*scheme_.stencil];
      return concat("direct, a stencil of ", stencil.rows, "x", stencil.columns, " pixels");
    }
    return concat("direct, strips of ", scheme_.strip.most_pixels, " pixels by ",
                  scheme_.lanes / layer_.target_channels, " groups");
  }

  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index lanes = scheme_.lanes;
    const Index per_group = layer_.target_channels;
    if (per_group == lanes) return pack_whole_vectors(filter, packed, team);
    team.run(scheme_.vectors(), layer_.taps() * lanes * kFloatBytes, [&](Index vector, std::byte* scratch) {
      // The last vector overlaps the one before, as it does in the kernel.
      const Index first = std::max<Index>(std::min(vector * lanes, scheme_.channels - lanes), 0);
      const Range groups{first / per_group, std::min(first + lanes, scheme_.channels) / per_group};
      auto* const taps = reinterpret_cast<float*>(scratch);
      float* const to = packed + vector * scheme_.vector_floats;
      if (scheme_.channels < lanes) std::fill_n(to, scheme_.vector_floats, 0.0F);
      for (Index k = 0; k < layer_.source_channels; ++k) {
        for (Index c = 0; c < per_group; ++c) {
          const Index turn = per_group == 1 ? k : (c - k - 1 + per_group) % per_group;
          filter.load_across_groups(groups, k, c, taps, lanes);
          scatter(taps, groups.size(), to + turn * scheme_.plane_floats + k % per_group);
        }
      }
    });
  }

  void run(const Call& call) const override { LanewiseTasks(layer_, scheme_, call).run(); }

 private:
  void pack_whole_vectors(const Filter& filter, float* packed, const Team& team) const {
    const Index lanes = scheme_.lanes;
    const Panels vectors(layer_.groups, layer_.target_channels, lanes, 1);
    filter.for_each_piece(vectors, team, [&](const Panel& vector, Range depth, const float* taps) {
      float* to = packed + vector.first_vector * scheme_.vector_floats + depth.begin * scheme_.plane_floats;
      for (Index k = 0; k < depth.size(); ++k) {
        for (const Index a : scheme_.row_taps) {
          for (const Index b : scheme_.column_taps)
            to = std::copy_n(taps + ((a * layer_.columns.forward.taps + b) * depth.size() + k) * lanes, lanes,
                             to);
        }
      }
    });
  }

  // From taps[tap][group] to one lane of each group.
  void scatter(const float* taps, Index groups, float* to) const {
    for (const Index a : scheme_.row_taps) {
      for (const Index b : scheme_.column_taps) {
        const float* const from = taps + (a * layer_.columns.forward.taps + b) * scheme_.lanes;
        if (layer_.target_channels == 1) {
          std::copy_n(from, groups, to);
        } else {
          for (Index i = 0; i < groups; ++i) to[i * layer_.target_channels] = from[i];
        }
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
  const bool narrow = layer.target_channels == layer.source_channels &&
                      layer.target_channels < layer.kernels.lanes &&
                      std::has_single_bit(static_cast<std::uint64_t>(layer.target_channels));
  // With more channels in a group, the register tile is faster than a stencil.
  const bool one_vector = layer.target_channels == layer.kernels.lanes && find_stencil(layer);
  const bool fits = layer.groups > 1 && (layer.target_channels == 1 || narrow || one_vector);
  return fits && applies(layer.rows) && applies(layer.columns) ? std::make_unique<Lanewise>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
