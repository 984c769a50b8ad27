// A channels-first 1x1 layer with few channels would spend as long transposing as multiplying. This shortcut
// of the direct algorithm copies strips of each plane, and runs its vectors along them.
#include <algorithm>
#include <vector>

#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {
namespace {

constexpr Index kMostPixels = 1024;
// Three quarters of the first-level cache.
constexpr Index kLevel1Floats = 6144;

class PlanarTasks {
 public:
  PlanarTasks(const Layer& layer, const Call& call)
      : layer_(layer),
        panels_(layer.dense_panels()),
        call_(call),
        tile_(matmul::planar_tile(layer.kernels.isa)),
        sizes_(tile_, {layer.source_channels, layer.target_channels}, layer.caches),
        chunks_(layer.source_channels, sizes_.chunk_depth),
        source_(call.source.by_planes()),
        epilogue_{call.epilogue.target.by_planes(), call.epilogue.add.by_planes(),
                  call.epilogue.gate.by_planes()},
        in_place_(epilogue_.is_bypassed()),
        exceeds_cache_(call.exceeds_cache(layer)),
        strip_(matmul::kPlanarVectors * layer.kernels.lanes),
        pixels_(layer.rows.target * layer.columns.target),
        block_(choose_block()),
        blocks_(ceil_div(pixels_, block_)),
        staged_pixels_(even_piece(block_, kLevel1Floats / sizes_.chunk_depth, strip_)) {
    for (Index first = 0; first < staged_pixels_; first += strip_) {
      source_offsets_.push_back(first * layer.source_channels);
      sum_offsets_.push_back(first);
    }
    strips_ = scratch_.add<float>(staged_pixels_ * layer.source_channels);
    sums_ = scratch_.add<float>(in_place_ ? 0 : panels_.most_columns() * staged_pixels_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  [[nodiscard]] Index tasks() const { return call_.batch * blocks_; }
  [[nodiscard]] Range block_of(Index task) const { return piece(task % blocks_, block_, pixels_); }

  [[nodiscard]] Index choose_block() const {
    Index block = even_piece(
        pixels_, std::min<Index>(layer_.caches.operand_floats() / 2 / layer_.source_channels, kMostPixels),
        strip_);
    while (block > strip_ && !call_.team.is_even(call_.batch * ceil_div(pixels_, block))) block -= strip_;
    return even_piece(pixels_, block, strip_);
  }

  void stage(Index image, Range block, float* strips) const {
    const Index whole = block.size() / strip_;
    const Index rest = block.size() % strip_;
    const Patch to{strips, layer_.source_channels * strip_, strip_};
    // A row is a strip, and a column is a plane.
    Tensor from = source_;
    from.data = source_.at(image, 0, 0, block.begin);
    from.row = strip_ * from.channel;
    layer_.kernels.load(from, {0, {0, whole}, {0, layer_.source_channels}, {0, strip_}}, to);
    if (rest == 0) return;
    // Unused lanes are cleared, since a subnormal left there by an earlier call would be slow.
    if (rest % layer_.kernels.lanes != 0) std::fill_n(to.at(whole, 0).data, to.row, 0.0F);
    layer_.kernels.load(from, {0, {whole, 1}, {0, layer_.source_channels}, {0, rest}}, to.at(whole, 0));
  }

  void compute(Index task, std::byte* scratch) const {
    const Index image = task / blocks_;
    const Range block = block_of(task);
    Prefetcher prefetcher;
    if (exceeds_cache_ && task + 1 < tasks()) {
      const Range next = block_of(task + 1);
      prefetch_box(source_,
                   {(task + 1) / blocks_, {0, 1}, {0, layer_.source_channels}, {next.begin, next.size()}},
                   prefetcher);
    }
    prefetcher.spread_over(block.size() / strip_ * layer_.target_channels / (layer_.kernels.registers / 4) *
                           layer_.source_channels);
    for (Index first = block.begin; first < block.end; first += staged_pixels_) {
      const Span pixels{first, std::min(staged_pixels_, block.end - first)};
      stage(image, {first, first + pixels.count}, strips_.in(scratch));
      for (Index i = 0; i < panels_.size(); ++i) {
        const Panel& panel = panels_[i];
        const Box box{image, {0, 1}, {panel.columns.begin, panel.columns.size()}, pixels};
        const Patch sums =
            in_place_ ? epilogue_.target.patch(box) : Patch{sums_.in(scratch), 0, staged_pixels_};
        matmul::multiply({.tile = tile_,
                          .sizes = sizes_,
                          .chunks = chunks_,
                          .left = {strips_.in(scratch), source_offsets_.data()},
                          .right = {call_.packed, panels_, layer_.source_channels},
                          .panels = {i, i + 1},
                          .sums = {sums.data, sum_offsets_.data(), sums.column},
                          .prefetch = {.queue = &prefetcher, .next_columns = in_place_ && exceeds_cache_}},
                         pixels.count);
        if (!in_place_) layer_.kernels.finish(epilogue_, box, sums);
      }
    }
  }

  const Layer& layer_;
  Panels panels_;
  const Call& call_;
  matmul::Tile tile_;
  matmul::BlockSizes sizes_;
  matmul::Chunks chunks_;
  Tensor source_;
  Epilogue epilogue_;
  bool in_place_;  // Whether the tile stores into the target.
  bool exceeds_cache_;
  Index strip_;  // In pixels, like the next two.
  Index pixels_;
  Index block_;
  Index blocks_;                       // In an image.
  Index staged_pixels_;                // Their sources stay in the first-level cache while all panels pass.
  std::vector<Index> source_offsets_;  // Of each strip.
  std::vector<Index> sum_offsets_;

  ScratchMap scratch_;
  Slot<float> strips_;
  Slot<float> sums_;
};

}  // namespace

bool suits_planar(const Layer& layer, const Call& call) {
  const auto is_pointwise = [](const Axis& axis) {
    return axis.forward.taps == 1 && axis.forward.stride == 1 && axis.forward.pad_before == 0 &&
           axis.source == axis.target && !axis.phases.empty();
  };
  const auto is_flat = [&](const Tensor& tensor) {
    return !tensor || (tensor.column == element_size(tensor.dtype) &&
                       tensor.row == layer.columns.target * tensor.column);
  };
  const Epilogue& epilogue = call.epilogue;
  if (layer.groups > 1 || !is_pointwise(layer.rows) || !is_pointwise(layer.columns) ||
      epilogue.is_for_layers())
    return false;
  // Transposing wins where a plane's last, partial strip would be a large part of it, where the filter would
  // leave the cache between blocks, and where many sources would have to come from memory for few products.
  const bool pays = layer.rows.target * layer.columns.target >= 12 * layer.kernels.lanes &&
                    layer.source_channels * layer.target_channels <= layer.caches.scratch_floats() &&
                    (layer.source_channels <= 4 * layer.target_channels || !call.exceeds_cache(layer));
  return pays && is_flat(call.source) && is_flat(epilogue.target) && is_flat(epilogue.add) &&
         is_flat(epilogue.gate);
}

void run_planar(const Layer& layer, const Call& call) { PlanarTasks(layer, call).run(); }

}  // namespace retrograd::cpu::conv
