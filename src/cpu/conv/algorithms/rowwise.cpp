// Layers with too few channels to fill a vector: filters on images and on signals. The sources of a block are
// copied into a padded plane for each channel, vectors run along the rows, and the sums of the phases and the
// channels are interleaved on their way to the target.
#include <algorithm>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {
namespace {

// With more phases, the sums of the smallest block would leave the cache.
constexpr Index kMostPhases = 256;
// For the sources of the smallest block, which large dilations would make of any size.
constexpr double kMostWindowFloats = 1 << 20;

// So many targets at a time are interleaved within the first-level cache.
constexpr Index kLevel1Floats = 4096;

// How many more sources than steps a block has along an axis.
Index halo_of(const Axis& axis) { return axis.offsets.size() - 1; }
Index steps_in(const Axis& axis) { return ceil_div(axis.target, axis.target_step); }

// The margins of a row are so short that a call to clear each would cost more than the row does.
constexpr Index kLineFloats = kCacheLine / kFloatBytes;
void clear_lines(float* row, Index begin, Index end) {
  for (Index x = begin / kLineFloats * kLineFloats; x < end; x += kLineFloats) {
    std::fill_n(row + x, kLineFloats, 0.0F);
    asm volatile("");  // Or the compiler makes that call of the loop.
  }
}

// A task takes enough groups to fill a vector of a channels-last tensor.
Index slab_groups(const Layer& layer) {
  return std::min(layer.groups, layer.kernels.lanes / layer.target_channels);
}

// A block's size in steps of the stride.
struct Steps {
  Index rows;
  Index columns;
};

// Long rows, and enough of both to pay for the halo.
Steps largest_block(const Layer& layer) {
  constexpr Index kBlockFloats = 49152;
  const Index lanes = layer.kernels.lanes;
  const Index per_step =
      slab_groups(layer) *
      (layer.source_channels + layer.target_channels * layer.rows.target_step * layer.columns.target_step);
  const Index least_rows = std::clamp<Index>(3 * halo_of(layer.rows), 1, steps_in(layer.rows));
  const Index most_columns =
      std::max({kBlockFloats / per_step / least_rows, 3 * halo_of(layer.columns), 8 * lanes});
  const Index columns = even_piece(steps_in(layer.columns), most_columns, lanes);
  return {even_piece(steps_in(layer.rows), std::max(kBlockFloats / per_step / columns, least_rows)), columns};
}

class RowwiseTasks {
 public:
  RowwiseTasks(const Layer& layer, Index terms, const Call& call)
      : layer_(layer),
        call_(call),
        terms_(terms),
        tile_(matmul::rowwise_tile(layer.kernels.isa)),
        panels_(layer.groups, layer.target_channels, tile_),
        sizes_(tile_, {terms, layer.target_channels}, layer.caches),
        lanes_(layer.kernels.lanes),
        slab_(slab_groups(layer)),
        slabs_(ceil_div(layer.groups, slab_)),
        steps_(choose_steps()),
        source_row_(spread_pitch(round_up(steps_.columns + halo_of(layer.columns), kLineFloats))),
        source_plane_(spread_pitch((steps_.rows + halo_of(layer.rows)) * source_row_)),
        sum_row_(steps_.columns * layer.columns.target_step),
        sum_plane_(spread_pitch(steps_.rows * layer.rows.target_step * sum_row_)),
        finished_rows_(std::max<Index>(kLevel1Floats / (slab_ * layer.target_channels * sum_row_), 1)) {
    list_offsets();
    const Index channels = slab_ * layer.target_channels;
    sources_ = scratch_.add<float>(slab_ * layer.source_channels * source_plane_);
    sums_ = scratch_.add<float>(channels * sum_plane_ + kSlack);
    planes_ = scratch_.add<float>(channels * finished_rows_ * sum_row_ + kSlack);
    pixels_ = scratch_.add<float>(channels * finished_rows_ * sum_row_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(steps_),
                 [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  [[nodiscard]] Index tasks(Steps steps) const {
    return call_.batch * ceil_div(steps_in(layer_.rows), steps.rows) *
           ceil_div(steps_in(layer_.columns), steps.columns) * slabs_;
  }

  [[nodiscard]] Steps choose_steps() const {
    Steps steps = largest_block(layer_);
    while (!call_.team.is_even(tasks(steps)) && (steps.rows > 1 || steps.columns > 8 * lanes_)) {
      if (steps.rows > 1) {
        steps.rows = even_piece(steps_in(layer_.rows), steps.rows - 1);
      } else {
        steps.columns = even_piece(steps_in(layer_.columns), steps.columns - lanes_, lanes_);
      }
    }
    return steps;
  }

  // A row of sums holds one phase of the columns after the other.
  void list_offsets() {
    for (Index u = 0; u < steps_.rows; ++u) {
      for (Index v = 0; v < steps_.columns; v += lanes_) {
        source_offsets_.push_back(u * source_row_ + v);
        sum_offsets_.push_back(u * layer_.rows.target_step * sum_row_ + v);
      }
    }
    for (const Phase& down : layer_.rows.phases) {
      for (const Phase& across : layer_.columns.phases) {
        std::vector<matmul::Segment> terms;
        for (Index k = 0; k < layer_.source_channels; ++k) {
          for (const Tap& a : down.taps) {
            const Index row = k * source_plane_ + (a.offset - layer_.rows.offsets.begin) * source_row_;
            for (const Tap& b : across.taps)
              terms.push_back({row + b.offset - layer_.columns.offsets.begin, 1});
          }
        }
        phase_chunks_.push_back(chunks_.add_sum(terms, tile_.chunk_depth(std::ssize(terms))));
      }
    }
  }

  void stage(const Block& block, Span channels, float* to) const {
    const Index top = block.rows.begin / layer_.rows.target_step + layer_.rows.offsets.begin;
    const Index left = block.columns.begin / layer_.columns.target_step + layer_.columns.offsets.begin;
    const Index rows = layer_.rows.steps_of(block.rows).size() + halo_of(layer_.rows);
    const Range down = steps_within({0, layer_.rows.source}, top, 1, rows);
    const Range across = steps_within({0, layer_.columns.source}, left, 1, source_row_);
    const Patch planes{to, source_row_, source_plane_};
    for (Index c = 0; c < channels.count; ++c) {
      for (Index y = 0; y < rows; ++y) {
        float* const row = planes.at(y, c).data;
        clear_lines(row, 0, down.holds(y) ? across.begin : across.end);
        clear_lines(row, across.end, source_row_);
      }
    }
    if (across.size() == 0) return;
    const Box box{
        block.images.begin, {top + down.begin, down.size()}, channels, {left + across.begin, across.size()}};
    layer_.kernels.load(call_.source.by_planes(), box, planes.at(down.begin, 0, across.begin));
  }

  void multiply(const Block& block, Index group, const float* sources, float* sums) const {
    auto chunks = phase_chunks_.begin();
    for (const Phase& down : layer_.rows.phases) {
      const Index vectors = layer_.rows.members(down, block.rows).size() * (steps_.columns / lanes_);
      for (const Phase& across : layer_.columns.phases) {
        matmul::multiply({.tile = tile_,
                          .sizes = sizes_,
                          .chunks = chunks_,
                          .left = {sources, source_offsets_.data()},
                          .right = {call_.packed, panels_, terms_},
                          .panels = {group, group + 1},
                          .sums = {sums + down.first * sum_row_ + across.first * steps_.columns,
                                   sum_offsets_.data(), sum_plane_}},
                         matmul::Part{{0, vectors}, *chunks++});
      }
    }
  }

  void finish(const Box& box, float* sums, std::byte* scratch) const {
    const Kernels& kernels = layer_.kernels;
    const Epilogue& epilogue = call_.epilogue;
    const Span rows{0, box.rows.count};
    Patch planes{sums, sum_row_, sum_plane_};
    if (const Index step = layer_.columns.target_step; step > 1) {
      planes = {planes_.in(scratch), sum_row_, finished_rows_ * sum_row_};
      for (Index c = 0; c < box.channels.count; ++c) {
        const Tensor phases(Patch{sums + c * sum_plane_, sum_row_, steps_.columns});
        kernels.load(phases.by_planes(), {0, rows, {0, steps_.columns}, {0, step}},
                     {planes.at(0, c).data, sum_row_, step});
      }
    }
    if (!epilogue.is_for_layers() && epilogue.target.column == element_size(epilogue.target.dtype)) {
      return kernels.finish(
          {epilogue.target.by_planes(), epilogue.add.by_planes(), epilogue.gate.by_planes()},
          {box.image, box.rows, box.channels, box.columns}, planes);
    }
    const Index channels = box.channels.count;
    const Patch pixels = epilogue.is_bypassed()
                             ? epilogue.target.patch(box)
                             : Patch{pixels_.in(scratch), box.columns.count * channels, channels};
    kernels.load(Tensor(planes).by_planes(), {0, rows, {0, box.columns.count}, {0, channels}}, pixels);
    if (!epilogue.is_bypassed()) kernels.finish(epilogue, box, pixels);
  }

  struct Task {
    Block block;
    Range groups;
  };

  [[nodiscard]] Task task_of(Index number) const {
    const auto next = [&number](Index count) { return std::exchange(number, number / count) % count; };
    const auto next_piece = [&](const Axis& axis, Index steps) {
      return piece(next(ceil_div(steps_in(axis), steps)), steps * axis.target_step, axis.target);
    };
    const Range groups = piece(next(slabs_), slab_, layer_.groups);
    const Range columns = next_piece(layer_.columns, steps_.columns);
    const Range rows = next_piece(layer_.rows, steps_.rows);
    return {{{number, number + 1}, rows, columns}, groups};
  }

  void compute(Index number, std::byte* scratch) const {
    const auto [block, groups] = task_of(number);
    const Span channels{groups.begin * layer_.target_channels, groups.size() * layer_.target_channels};
    float* const sums = sums_.in(scratch);
    stage(block, layer_.sources_of(groups), sources_.in(scratch));
    if (layer_.has_gaps()) std::fill_n(sums, channels.count * sum_plane_, 0.0F);
    for (Index i = 0; i < groups.size(); ++i) {
      multiply(block, groups.begin + i, sources_.in(scratch) + i * layer_.source_channels * source_plane_,
               sums + i * layer_.target_channels * sum_plane_);
    }
    for (Index y = 0; y < block.rows.size(); y += finished_rows_) {
      Box box = block.box(block.images.begin, channels);
      box.rows = {block.rows.begin + y, std::min(finished_rows_, block.rows.size() - y)};
      finish(box, sums + y * sum_row_, scratch);
    }
  }

  const Layer& layer_;
  const Call& call_;
  Index terms_;
  matmul::Tile tile_;
  Panels panels_;  // One for each group.
  matmul::BlockSizes sizes_;
  Index lanes_;
  Index slab_;  // Groups.
  Index slabs_;
  Steps steps_;
  // Strides in scratch.
  Index source_row_;
  Index source_plane_;
  Index sum_row_;
  Index sum_plane_;
  Index finished_rows_;  // Of targets, finished together.
  std::vector<Index> source_offsets_;
  std::vector<Index> sum_offsets_;
  matmul::Chunks chunks_;
  std::vector<Range> phase_chunks_;

  ScratchMap scratch_;
  Slot<float> sources_;
  Slot<float> sums_;
  Slot<float> planes_;  // With the phases interleaved,
  Slot<float> pixels_;  // and the channels too.
};

class Rowwise final : public Algorithm {
 public:
  explicit Rowwise(const Layer& layer)
      : layer_(layer), terms_(std::ssize(taps_in_order(layer)) * layer.source_channels) {}

  [[nodiscard]] Work work() const override {
    const Index lanes = layer_.kernels.lanes;
    const Steps steps = largest_block(layer_);
    const double blocks =
        real(layer_.batch * layer_.groups) *
        real(ceil_div(steps_in(layer_.rows), steps.rows) * ceil_div(steps_in(layer_.columns), steps.columns));
    // The others count one block.
    const double vectors = real(steps.rows * steps.columns / lanes);
    const double phases = real(layer_.rows.target_step * layer_.columns.target_step);
    const double sources = real((steps.rows + halo_of(layer_.rows)) * layer_.source_channels) *
                           real((steps.columns + halo_of(layer_.columns)) / lanes + 6);
    const double targets = vectors * phases * real(layer_.target_channels);
    const Index slab = slab_groups(layer_);
    // With one channel, the tile waits for loads that straddle cache lines, and is hardly faster than with
    // two.
    const double channels = std::max(real(layer_.target_channels), 1.83);
    return {
        .multiplier = Multiplier::rowwise_tile,
        .products = blocks * vectors * real(terms_) * channels,
        .moves = blocks * (sources * moves_per_vector(slab * layer_.source_channels) +
                           targets * (1 + moves_per_vector(slab * layer_.target_channels)) + 60 * phases)};
  }
  [[nodiscard]] Index packed_floats() const override {
    return layer_.groups * terms_ * layer_.target_channels;
  }
  [[nodiscard]] std::string packing_order() const override { return "rowwise " + name_taps(layer_); }
  [[nodiscard]] bool finishes_whole_vectors() const override {
    return slab_groups(layer_) == layer_.groups || layer_.kernels.lanes % layer_.target_channels == 0;
  }
  [[nodiscard]] std::string describe() const override { return "direct, vectors along the rows"; }

  // As [group][phase][depth][tap][channel].
  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index channels = layer_.target_channels;
    const Index window = layer_.taps() * channels;
    team.run(layer_.groups, layer_.source_channels * window * kFloatBytes,
             [&](Index group, std::byte* scratch) {
               const Patch windows{reinterpret_cast<float*>(scratch), window, channels};
               filter.load_windows(group, {0, layer_.source_channels}, {0, channels}, windows);
               float* to = packed + group * terms_ * channels;
               for (const Phase& down : layer_.rows.phases) {
                 for (const Phase& across : layer_.columns.phases) to = pack_phase(windows, down, across, to);
               }
             });
  }

  void run(const Call& call) const override { RowwiseTasks(layer_, terms_, call).run(); }

 private:
  // To bring a vector of one of so many planes from or to a channels-last tensor.
  [[nodiscard]] double moves_per_vector(Index planes) const {
    if (planes == 1) return 2;
    const bool interleaves = planes <= 4 || planes == 8;
    return interleaves ? 4
                       : 7 * static_cast<double>(round_up(planes, layer_.kernels.lanes)) /
                             static_cast<double>(planes);
  }

  float* pack_phase(const Patch& windows, const Phase& down, const Phase& across, float* to) const {
    for (Index k = 0; k < layer_.source_channels; ++k) {
      for (const Tap& a : down.taps) {
        for (const Tap& b : across.taps) {
          const float* const weights = windows.at(k, a.index * layer_.columns.forward.taps + b.index).data;
          for (Index c = 0; c < layer_.target_channels; ++c) *to++ = weights[c];
        }
      }
    }
    return to;
  }

  const Layer& layer_;
  Index terms_;  // For each target channel, of all phases together.
};

}  // namespace

std::unique_ptr<Algorithm> make_rowwise(const Layer& layer) {
  const auto applies = [](const Axis& axis) { return !axis.phases.empty() && axis.source_step == 1; };
  if (layer.target_channels >= layer.kernels.lanes || !applies(layer.rows) || !applies(layer.columns) ||
      layer.rows.target_step > kMostPhases / layer.columns.target_step)
    return nullptr;
  const Steps steps = largest_block(layer);
  const double window = static_cast<double>(steps.rows + halo_of(layer.rows)) *
                        static_cast<double>(steps.columns + halo_of(layer.columns)) *
                        static_cast<double>(slab_groups(layer) * layer.source_channels);
  return window <= kMostWindowFloats ? std::make_unique<Rowwise>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
