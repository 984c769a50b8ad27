// A single call with a large filter and few pixels, such as a classifier's convolution. Packing would cost
// more than the arithmetic, so the filter crosses memory once: a few of its rows at a time are multiplied by
// all pixels of dy. The windows that this gives are then added into their images.
#include <algorithm>
#include <vector>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/covering.h"
#include "cpu/conv/kernels/rowwise.h"
#include "cpu/conv/tasks.h"

namespace retrograd::cpu::conv {
namespace {

constexpr Index kMostPixels = 256;
// Of one task, for its products and for an image.
constexpr Index kMostFloats = 1 << 20;

Index pixels_of(const Layer& layer) { return layer.batch * layer.rows.source * layer.columns.source; }

bool is_one_product_each(const Layer& layer) {
  return layer.groups > 1 && layer.width == 1 && layer.depth == 1 && covers_its_input(layer);
}

// The rows of the filter that are summed from zero. More pixels need more, to pay for storing the sums.
Index chunk_of(const Layer& layer) { return std::min<Index>(pixels_of(layer) > 8 ? 32 : 16, layer.depth); }

// A task's target channels: the more, the longer the runs in which a channels-last filter is read.
Index slab_of(const Layer& layer, int threads) {
  const Index floats = cache_floats() / 2 / (chunk_of(layer) + pixels_of(layer));
  const Index most = std::max<Index>(floats / layer.taps(), 1);
  const Index slabs = round_up(ceil_div(layer.width, most), ceil_div(threads, layer.groups));
  return std::min(round_up(ceil_div(layer.width, slabs), layer.kernels.lanes), layer.width);
}

class Run {
 public:
  Run(const Layer& layer, const Call& call)
      : layer_(layer),
        call_(call),
        multiply_(row_kernel(layer.kernels.isa)),
        pixels_(pixels_of(layer)),
        chunk_(chunk_of(layer)),
        slab_(slab_of(layer, call.team.size())),
        slabs_(ceil_div(layer.width, slab_)),
        pitch_(spread_pitch(round_up(layer.taps() * slab_, layer.kernels.lanes))) {
    for (Index i = 0; i < kVectorsAtOnce; ++i) vector_offsets_.push_back(i * layer.kernels.lanes);
    for (Index k = 0; k < chunk_; ++k) row_offsets_.push_back(k * pitch_);
    sources_ = scratch_.add<float>(layer.depth * pixels_);
    filter_ = scratch_.add<float>(chunk_ * pitch_);
    products_ = scratch_.add<float>(pixels_ * pitch_ + kSlack);
    image_ = scratch_.add<float>(layer.rows.target * layer.columns.target * slab_ + kSlack);
  }

  void operator()() const {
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
    // What earlier calls left in unused lanes may be slow to compute with.
    for (Index k = 0; k < chunk_; ++k) std::fill_n(filter.at(k, 0, (vectors - 1) * lanes).data, lanes, 0.0F);
    for (Index k = 0; k < layer_.depth; k += chunk_) {
      const Range depth = piece(k / chunk_, chunk_, layer_.depth);
      call_.filter->load_windows(group, depth, channels, filter);
      for (Index v = 0; v < vectors; v += kVectorsAtOnce) {
        multiply_({.source = filter.data + v * lanes,
                   .source_offsets = vector_offsets_.data(),
                   .sums = products_.in(scratch) + v * lanes,
                   .sum_offsets = vector_offsets_.data(),
                   .vectors = std::min(kVectorsAtOnce, vectors - v),
                   .taps = std::span(row_offsets_).first(depth.size()),
                   .filter = sources_.in(scratch) + k * pixels_,
                   .channels = pixels_,
                   .sum_step = pitch_,
                   .accumulate = k > 0});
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
    const Range channels = piece(task % slabs_, slab_, layer_.width);
    stage(group, sources_.in(scratch));
    multiply(group, channels, scratch);
    const Patch image{image_.in(scratch), layer_.columns.target * channels.size(), channels.size()};
    const float* window = products_.in(scratch);
    for (Index n = 0; n < call_.batch; ++n) {
      std::fill_n(image.data, layer_.rows.target * image.row + kSlack, 0.0F);
      for (Index y = 0; y < layer_.rows.source; ++y) {
        for (Index x = 0; x < layer_.columns.source; ++x, window += pitch_) add_window(window, y, x, image);
      }
      const Span targets{group * layer_.width + channels.begin, channels.size()};
      layer_.kernels.finish(call_.epilogue, {n, {0, layer_.rows.target}, {0, layer_.columns.target}, targets},
                            image);
    }
  }

  const Layer& layer_;
  const Call& call_;
  RowKernel multiply_;
  Index pixels_;  // Of the whole batch.
  Index chunk_;
  Index slab_;
  Index slabs_;  // In a group.
  Index pitch_;  // Of a row of the filter, and of a pixel's products.
  std::vector<Index> vector_offsets_;
  std::vector<Index> row_offsets_;

  ScratchMap scratch_;
  Slot<float> sources_;
  Slot<float> filter_;
  Slot<float> products_;
  Slot<float> image_;
};

class Unpacked final : public Algorithm {
 public:
  explicit Unpacked(const Layer& layer) : layer_(layer) {}

  [[nodiscard]] double cycles() const override {
    const auto real = [](Index count) { return static_cast<double>(count); };
    const Index lanes = layer_.kernels.lanes;
    if (is_one_product_each(layer_))
      return real(layer_.taps() * ceil_div(layer_.groups, lanes)) *
             (real(lanes) * kCyclesPerFarFloat + 2 * real(layer_.batch));
    const double vectors = real(ceil_div(layer_.taps() * layer_.width, lanes));
    const double pixels = real(pixels_of(layer_));
    const double per_row = vectors * (real(lanes) * kCyclesPerFarFloat + 0.75 * pixels) + 4 * pixels;
    if (layer_.groups == 1 && covers_its_input(layer_))
      return real(layer_.depth) * per_row + 2 * pixels * vectors;
    const double windows = pixels * (4 * vectors + real(10 * layer_.rows.forward.taps + 100));
    const double images =
        5 * real(layer_.batch * layer_.rows.target * layer_.columns.target) *
        (layer_.groups > 1 ? real(ceil_div(layer_.width, lanes)) : real(layer_.width) / real(lanes));
    // Only the channels are shared among threads.
    const double alone = layer_.groups == 1 && layer_.width <= lanes ? 1.5 : 1;
    return alone * real(layer_.groups) * (real(layer_.depth) * per_row + windows + images);
  }
  [[nodiscard]] Index packed_floats() const override { return 0; }
  [[nodiscard]] std::string packing_order() const override { return "unpacked"; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override { return "direct, from the unpacked filter"; }

  void pack(const Filter& /*filter*/, float* /*packed*/, const Team& /*team*/) const override {}
  void run(const Call& call) const override {
    if (covers_its_input(layer_) && is_flat(layer_, call)) return run_flat(layer_, call, chunk_of(layer_));
    if (is_one_product_each(layer_)) return run_scaled_copies(layer_, call);
    Run(layer_, call)();
  }

 private:
  const Layer& layer_;
};

}  // namespace

std::unique_ptr<Algorithm> make_unpacked(const Layer& layer) {
  if (layer.direction == Direction::forward || layer.rows.phases.empty() || layer.columns.phases.empty())
    return nullptr;
  if (is_one_product_each(layer)) return std::make_unique<Unpacked>(layer);
  if (pixels_of(layer) > kMostPixels) return nullptr;
  const Index most = kMostFloats / slab_of(layer, 1);
  const bool fits = layer.taps() <= most / (pixels_of(layer) + chunk_of(layer)) &&
                    layer.rows.target * layer.columns.target <= most;
  return fits ? std::make_unique<Unpacked>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
