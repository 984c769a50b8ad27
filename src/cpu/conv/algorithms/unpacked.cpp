// A single call with a large filter and few pixels, such as a classifier's convolution. Packing would cost
// more than the arithmetic, so the filter crosses memory once: a few of its rows at a time are multiplied by
// all pixels of dy. The windows that this gives are then added into their images.
#include "cpu/conv/algorithms/unpacked.h"

#include <algorithm>
#include <vector>

#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {
namespace {

constexpr Index kMostPixels = 256;
// Of one task, for its products and for an image.
constexpr Index kMostFloats = 1 << 20;

Index pixels_of(const Layer& layer) { return layer.batch * layer.rows.source * layer.columns.source; }

// A task's target channels: the more, the longer the runs in which a channels-last filter is read.
Index slab_of(const Layer& layer, int threads) {
  const Index floats = layer.caches.scratch_floats() / (unpacked_chunk(layer) + pixels_of(layer));
  const Index most = std::max<Index>(floats / layer.taps(), 1);
  const Index slabs = round_up(ceil_div(layer.target_channels, most), ceil_div(threads, layer.groups));
  return std::min(round_up(ceil_div(layer.target_channels, slabs), layer.kernels.lanes),
                  layer.target_channels);
}

class UnpackedTasks {
 public:
  UnpackedTasks(const Layer& layer, const Call& call)
      : layer_(layer),
        call_(call),
        pixels_(pixels_of(layer)),
        chunk_(unpacked_chunk(layer)),
        slab_(slab_of(layer, call.team.size())),
        slabs_(ceil_div(layer.target_channels, slab_)),
        pitch_(spread_pitch(round_up(layer.taps() * slab_, layer.kernels.lanes))),
        product_(layer, pixels_, pitch_, chunk_, pitch_ / layer.kernels.lanes) {
    sources_ = scratch_.add<float>(layer.source_channels * pixels_);
    filter_ = scratch_.add<float>(chunk_ * pitch_);
    products_ = scratch_.add<float>(pixels_ * pitch_ + kSlack);
    image_ = scratch_.add<float>(layer.rows.target * layer.columns.target * slab_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, layer_.groups * slabs_,
                 [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // So much of each row stays in the first-level cache while all pixels pass. Any tile's width divides it.
  static constexpr Index kVectorsAtOnce = 24;

  // As [source channel][pixel].
  void stage(Index group, float* to) const {
    const Index columns = layer_.columns.source;
    for (Index n = 0; n < call_.batch; ++n) {
      layer_.kernels.load(call_.source.by_planes(),
                          {n, {0, layer_.rows.source}, layer_.sources_of({group, group + 1}), {0, columns}},
                          {to + n * layer_.rows.source * columns, columns, pixels_});
    }
  }

  void multiply(Index group, Range channels, std::byte* scratch) const {
    const Index lanes = layer_.kernels.lanes;
    const Index vectors = ceil_div(layer_.taps() * channels.size(), lanes);
    const Patch filter{filter_.in(scratch), pitch_, channels.size()};
    // Unused lanes are cleared, since a subnormal left there by an earlier call would be slow.
    for (Index k = 0; k < chunk_; ++k) std::fill_n(filter.at(k, 0, (vectors - 1) * lanes).data, lanes, 0.0F);
    for (Index i = 0; i < ceil_div(layer_.source_channels, chunk_); ++i) {
      call_.filter->load_windows(group, piece(i, chunk_, layer_.source_channels), channels, filter);
      for (Index j = 0; j < ceil_div(vectors, kVectorsAtOnce); ++j) {
        product_.run(filter.data, sources_.in(scratch), products_.in(scratch), pitch_,
                     {piece(j, kVectorsAtOnce, vectors), {i, i + 1}, i > 0});
      }
    }
  }

  // Adds the window of source (y, x).
  void add_window(const float* window, Index y, Index x, const Patch& image) const {
    const auto inside = [](const ConvAxis& axis, Index corner) {
      return steps_within({0, axis.input}, corner, axis.dilation, axis.taps);
    };
    const ConvAxis& rows = layer_.rows.forward;
    const ConvAxis& columns = layer_.columns.forward;
    const Index top = y * rows.stride - rows.pad_before;
    const Index left = x * columns.stride - columns.pad_before;
    const Range down = inside(rows, top);
    const Range across = inside(columns, left);
    // Without dilation, a row of taps is one run.
    const Index run_taps = columns.dilation == 1 ? across.size() : 1;
    for (Index b = across.begin; down.size() > 0 && b < across.end; b += run_taps) {
      layer_.kernels.add_runs(window + (down.begin * columns.taps + b) * image.column,
                              columns.taps * image.column,
                              image.at(top + down.begin * rows.dilation, left + b * columns.dilation).data,
                              rows.dilation * image.row, down.size(), run_taps * image.column);
    }
  }

  void compute(Index task, std::byte* scratch) const {
    const Index group = task / slabs_;
    const Range channels = piece(task % slabs_, slab_, layer_.target_channels);
    stage(group, sources_.in(scratch));
    multiply(group, channels, scratch);
    const Patch image{image_.in(scratch), layer_.columns.target * channels.size(), channels.size()};
    const float* window = products_.in(scratch);
    for (Index n = 0; n < call_.batch; ++n) {
      std::fill_n(image.data, layer_.rows.target * image.row + kSlack, 0.0F);
      for (Index y = 0; y < layer_.rows.source; ++y) {
        for (Index x = 0; x < layer_.columns.source; ++x, window += pitch_) add_window(window, y, x, image);
      }
      const Span targets{group * layer_.target_channels + channels.begin, channels.size()};
      layer_.kernels.finish(call_.epilogue, {n, {0, layer_.rows.target}, {0, layer_.columns.target}, targets},
                            image);
    }
  }

  const Layer& layer_;
  const Call& call_;
  Index pixels_;  // Of the whole batch.
  Index chunk_;
  Index slab_;
  Index slabs_;  // In a group.
  Index pitch_;  // Of a row of the filter, and of a pixel's products.
  UnpackedProduct product_;

  ScratchMap scratch_;
  Slot<float> sources_;
  Slot<float> filter_;
  Slot<float> products_;
  Slot<float> image_;
};

class Unpacked final : public Algorithm {
 public:
  explicit Unpacked(const Layer& layer) : layer_(layer) {}

  [[nodiscard]] Work work() const override {
    const Index lanes = layer_.kernels.lanes;
    Work work{Multiplier::strip};  // Its short sums run at the same rate.
    if (is_one_product_each(layer_)) {
      const double vectors = real(layer_.taps() * ceil_div(layer_.groups, lanes));
      work.moves = 2 * vectors * real(layer_.batch);
      work.awaited_floats = vectors * real(lanes);
      return work;
    }
    const double filter_rows = real(layer_.groups * layer_.source_channels);
    const double vectors = real(ceil_div(layer_.taps() * layer_.target_channels, lanes));  // In each.
    const double pixels = real(pixels_of(layer_));
    work.products = filter_rows * vectors * pixels;
    work.moves = filter_rows * 4 * pixels;
    work.awaited_floats = filter_rows * vectors * real(lanes);
    if (layer_.groups == 1 && covers_its_input(layer_)) {
      work.moves += 2 * pixels * vectors;
      return work;
    }
    const double windows = pixels * (4 * vectors + real(10 * layer_.rows.forward.taps + 100));
    const double images = 5 * real(layer_.batch * layer_.rows.target * layer_.columns.target) *
                          (layer_.groups > 1 ? real(ceil_div(layer_.target_channels, lanes))
                                             : real(layer_.target_channels) / real(lanes));
    work.moves += real(layer_.groups) * (windows + images);
    // Only the channels are shared among threads.
    if (layer_.groups == 1 && layer_.target_channels <= lanes) work.serial_penalty = 1.5;
    return work;
  }
  [[nodiscard]] Index packed_floats() const override { return 0; }
  [[nodiscard]] std::string packing_order() const override { return "unpacked"; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override { return "direct, from the unpacked filter"; }

  void pack(const Filter& /*filter*/, float* /*packed*/, const Team& /*team*/) const override {}
  void run(const Call& call) const override { UnpackedTasks(layer_, call).run(); }

 private:
  const Layer& layer_;
};

}  // namespace

bool covers_its_input(const Layer& layer) {
  const auto covers = [](const ConvAxis& axis) {
    return axis.output == 1 && axis.taps == axis.input && axis.pad_before == 0 &&
           (axis.dilation == 1 || axis.taps == 1);
  };
  return covers(layer.rows.forward) && covers(layer.columns.forward);
}

bool is_one_product_each(const Layer& layer) {
  return layer.groups > 1 && layer.target_channels == 1 && layer.source_channels == 1 &&
         covers_its_input(layer);
}

// More pixels need deeper chunks, to pay for storing the sums.
Index unpacked_chunk(const Layer& layer) {
  return std::min<Index>(pixels_of(layer) > 8 ? 32 : 16, layer.source_channels);
}

UnpackedProduct::UnpackedProduct(const Layer& layer, Index pixels, Index row_step, Index held_rows,
                                 Index vectors)
    : tile_(matmul::rowwise_tile(layer.kernels.isa)),
      panels_(1, pixels, tile_),
      sizes_(tile_, {layer.source_channels, pixels}, layer.caches),
      depth_(layer.source_channels) {
  std::vector<matmul::Segment> rows(depth_);
  for (Index k = 0; k < depth_; ++k) rows[k] = {k % held_rows * row_step, 1};
  chunks_.add_sum(rows, unpacked_chunk(layer));
  for (Index v = 0; v < vectors; ++v) offsets_.push_back(v * layer.kernels.lanes);
}

void UnpackedProduct::run(const float* filter, const float* dy, float* windows, Index window_step,
                          const matmul::Part& part) const {
  matmul::multiply({.tile = tile_,
                    .sizes = sizes_,
                    .chunks = chunks_,
                    .left = {filter, offsets_.data()},
                    .right = {dy, panels_, depth_},
                    .panels = {0, 1},
                    .sums = {windows, offsets_.data(), window_step}},
                   part);
}

std::unique_ptr<Algorithm> make_unpacked(const Layer& layer) {
  if (layer.direction == Direction::forward || layer.rows.phases.empty() || layer.columns.phases.empty())
    return nullptr;
  if (is_one_product_each(layer)) return std::make_unique<Unpacked>(layer);
  if (pixels_of(layer) > kMostPixels) return nullptr;
  const Index most = kMostFloats / slab_of(layer, 1);
  const bool fits = layer.taps() <= most / (pixels_of(layer) + unpacked_chunk(layer)) &&
                    layer.rows.target * layer.columns.target <= most;
  return fits ? std::make_unique<Unpacked>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
