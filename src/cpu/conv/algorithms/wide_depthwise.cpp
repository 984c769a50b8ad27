// Depthwise layers with a wide filter and no stride. They have enough arithmetic to pay for copying their
// sources into padded blocks, and to hide the wait for the next block's memory.
#include <algorithm>

#include "core/text.h"
#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/conv/kernels/wide_depthwise.h"

namespace retrograd::cpu::conv {
namespace {

// These bound a block. Beyond the first-level cache is no loss, since a strip moves down it.
constexpr Index kBlockPixels = 2048;
constexpr Index kBlockColumns = 64;
constexpr Index kMostRowTaps = 64;

// The sources that some targets read, counted from the first one's first tap.
Extent sources_of(const Axis& axis, Range targets) {
  return {targets.begin + axis.origin, targets.size() + axis.forward.taps - 1, 1, axis.source};
}

Index strip_pixels(const Axis& columns) {
  const Index most = most_strip_pixels(static_cast<int>(columns.forward.taps));
  return std::max<Index>(even_piece(columns.target, most), kLeastStripPixels);
}

class WideDepthwiseTasks {
 public:
  WideDepthwiseTasks(const Layer& layer, const Call& call)
      : layer_(layer),
        call_(call),
        exceeds_cache_(call.exceeds_cache(layer)),
        strip_(strip_pixels(layer.columns)),
        in_place_(call.epilogue.is_plain() && call.epilogue.target.is_channels_last()),
        kernel_(wide_depthwise_kernel(layer.kernels.isa, layer.columns.forward.taps, strip_,
                                      in_place_ ? call.epilogue.target.dtype : DType::float32)),
        slab_(choose_slab()),
        slabs_(ceil_div(layer.groups, slab_)),
        // A strip skips zeros by where it starts, so that depends on the layer alone.
        columns_(even_piece(layer.columns.target, kBlockColumns, strip_)),
        across_(ceil_div(layer.columns.target, columns_)),
        rows_(choose_rows()),
        down_(ceil_div(layer.rows.target, rows_)),
        row_step_((columns_ + layer.columns.forward.taps - 1) * kBlockChannels) {
    padded_ =
        scratch_.add<float>(std::min(rows_ + layer.rows.forward.taps - 1, layer.rows.source) * row_step_);
    sums_ = scratch_.add<float>(in_place_ ? 0 : rows_ * columns_ * slab_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  [[nodiscard]] Index tasks() const { return call_.batch * down_ * across_ * slabs_; }

  // The epilogue is fastest on long runs of the target's memory, and small maps need many channels to pay for
  // a task.
  [[nodiscard]] Index choose_slab() const {
    constexpr Index kLeastFloats = 16384;
    const Index least = call_.epilogue.target.is_channels_last() ? 64 : kBlockChannels;
    const Index pixels = layer_.rows.target * layer_.columns.target;
    Index slab = even_piece(layer_.groups, std::max(least, kLeastFloats / pixels), kBlockChannels);
    while (slab > kBlockChannels && pixels <= kBlockPixels &&
           !call_.team.is_even(call_.batch * ceil_div(layer_.groups, slab)))
      slab -= kBlockChannels;
    return slab;
  }

  [[nodiscard]] Index choose_rows() const {
    const Index most = std::max<Index>(kBlockPixels / columns_, 1);
    for (Index down = ceil_div(layer_.rows.target, most);; ++down) {
      const Index rows = ceil_div(layer_.rows.target, down);
      if (rows <= layer_.rows.forward.taps ||
          call_.team.is_even(call_.batch * ceil_div(layer_.rows.target, rows) * across_ * slabs_))
        return rows;
    }
  }

  // Where a task's targets and sources lie.
  struct Place {
    [[nodiscard]] Box targets(Span some) const { return block.box(block.images.begin, some); }
    [[nodiscard]] Box sources(Span some) const { return {block.images.begin, rows.span, columns.span, some}; }

    Block block;
    Range channels;
    Extent rows;
    Extent columns;
  };

  [[nodiscard]] Place place_of(Index task) const {
    const Index number = task / slabs_;
    const Index image = number / (down_ * across_);
    const Block block{{image, image + 1},
                      piece(number / across_ % down_, rows_, layer_.rows.target),
                      piece(number % across_, columns_, layer_.columns.target)};
    return {block, piece(task % slabs_, slab_, layer_.groups), sources_of(layer_.rows, block.rows),
            sources_of(layer_.columns, block.columns)};
  }

  // The hardware sees no stream in one line of each pixel.
  void queue_prefetches(const Place& next, Index channel, PaddedBlock& padded) const {
    Box sources = next.sources({channel, 1});
    // The first rows were read for the block above, if there is one.
    if (next.block.rows.begin > 0)
      sources.rows.first += std::max<Index>(sources.rows.count - next.block.rows.size(), 0);
    const bool reads = call_.source.is_channels_last() && sources.rows.count * sources.columns.count > 0;
    padded.next_sources = reads ? call_.source.part(sources) : Tensor();
    if (in_place_) padded.next_targets = call_.epilogue.target.part(next.targets({channel, 1}));
  }

  void compute(Index task, std::byte* scratch) const {
    const Place place = place_of(task);
    const Patch sources{padded_.in(scratch), row_step_, kBlockChannels};
    const Patch buffer{sums_.in(scratch), place.block.columns.size() * slab_, slab_};
    const Range existing = place.columns.inside;
    // Unused lanes are cleared, since a subnormal left there by an earlier call would be slow.
    const Range kept = place.channels.size() < kBlockChannels ? Range{} : existing;
    for (Index y = 0; y < place.rows.span.count; ++y) {
      std::fill(sources.at(y, 0).data, sources.at(y, kept.begin).data, 0.0F);
      std::fill(sources.at(y, kept.end).data, sources.at(y + 1, 0).data, 0.0F);
    }
    PaddedBlock padded{};
    padded.sources = sources.data;
    padded.row_step = row_step_;
    padded.source_rows = place.rows.inside;
    padded.source_columns = existing;
    padded.row_taps = layer_.rows.forward.taps;
    padded.rows = place.block.rows.size();
    padded.columns = place.block.columns.size();
    const Box targets = place.targets({place.channels.begin, place.channels.size()});
    const Tensor to = in_place_ ? call_.epilogue.target.part(targets) : Tensor(buffer);
    padded.targets = to;
    for (Index c = place.channels.begin; c < place.channels.end; c += kBlockChannels) {
      const Span channels{c, std::min(place.channels.end - c, kBlockChannels)};
      layer_.kernels.load(call_.source, place.sources(channels), sources.at(0, existing.begin));
      if (exceeds_cache_ && c + kBlockChannels < place.channels.end) {
        queue_prefetches(place, c + kBlockChannels, padded);
      } else if (exceeds_cache_ && task + 1 < tasks()) {
        const Place next = place_of(task + 1);
        queue_prefetches(next, next.channels.begin, padded);
      }
      padded.filter = call_.packed + c * layer_.taps();
      padded.channels = channels.count;
      padded.targets.data = to.at(0, 0, 0, c - place.channels.begin);
      kernel_(padded);
    }
    if (!in_place_) layer_.kernels.finish(call_.epilogue, targets, buffer);
  }

  const Layer& layer_;
  const Call& call_;
  bool exceeds_cache_;
  Index strip_;    // Pixels.
  bool in_place_;  // Whether the kernel stores into the target.
  WideDepthwiseKernel kernel_;
  Index slab_;  // A task's channels.
  Index slabs_;
  Index columns_;  // Of a block.
  Index across_;
  Index rows_;
  Index down_;
  Index row_step_;

  ScratchMap scratch_;
  Slot<float> padded_;
  Slot<float> sums_;
};

class WideDepthwise final : public Algorithm {
 public:
  explicit WideDepthwise(const Layer& layer) : layer_(layer) {}

  [[nodiscard]] Work work() const override {
    const double vectors = real(layer_.batch * ceil_div(layer_.groups, layer_.kernels.lanes));
    return {.multiplier = Multiplier::stencil,
            .products = vectors * layer_.rows.products() * layer_.columns.products(),
            .moves = vectors * 4 * real(layer_.rows.target * layer_.columns.target)};
  }
  [[nodiscard]] Index packed_floats() const override {
    return round_up(layer_.groups, kBlockChannels) * layer_.taps();
  }
  [[nodiscard]] std::string packing_order() const override { return "wide depthwise"; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return true; }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, padded blocks in strips of ", strip_pixels(layer_.columns), " pixels");
  }

  // As [block of channels][tap][channel], with the taps in the order of their sources.
  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index floats = layer_.taps() * kBlockChannels;
    const bool flipped = layer_.direction == Direction::backward;
    team.run(packed_floats() / floats, 0, [&](Index block, std::byte* /*scratch*/) {
      const Range groups = piece(block, kBlockChannels, layer_.groups);
      float* const to = packed + block * floats;
      if (groups.size() < kBlockChannels) std::fill_n(to, floats, 0.0F);
      filter.load_across_groups(groups, 0, 0, flipped ? to + floats - kBlockChannels : to,
                                flipped ? -kBlockChannels : kBlockChannels);
    });
  }

  void run(const Call& call) const override { WideDepthwiseTasks(layer_, call).run(); }

 private:
  const Layer& layer_;
};

}  // namespace

std::unique_ptr<Algorithm> make_wide_depthwise(const Layer& layer) {
  const auto applies = [](const Axis& axis) {
    return !axis.phases.empty() && axis.forward.stride == 1 && axis.forward.dilation == 1;
  };
  const Index taps = layer.columns.forward.taps;
  const bool fits = layer.groups > 1 && layer.source_channels == 1 && layer.target_channels == 1 &&
                    taps % 2 == 1 && taps >= kLeastWideTaps && taps <= kMostWideTaps &&
                    layer.rows.forward.taps <= kMostRowTaps;
  return fits && applies(layer.rows) && applies(layer.columns) ? std::make_unique<WideDepthwise>(layer)
                                                               : nullptr;
}

}  // namespace retrograd::cpu::conv
