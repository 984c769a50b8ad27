#include "cpu/conv/planar.h"

#include <algorithm>

#include "cpu/conv/kernels/planar.h"
#include "cpu/conv/tasks.h"

namespace retrograd::cpu::conv {
namespace {

constexpr Index kMostPixels = 1024;
// Three quarters of the first-level cache.
constexpr Index kNearFloats = 6144;

class Run {
 public:
  Run(const Layer& layer, const Panels& panels, const Call& call)
      : layer_(layer),
        panels_(panels),
        call_(call),
        multiply_(planar_kernel(layer.kernels.isa)),
        source_(call.source.by_planes()),
        epilogue_{call.epilogue.target.by_planes(), call.epilogue.add.by_planes(),
                  call.epilogue.gate.by_planes()},
        in_place_(epilogue_.is_bypassed()),
        is_far_(call.is_far(layer)),
        band_(kBandVectors * layer.kernels.lanes),
        pixels_(layer.rows.target * layer.columns.target),
        block_(choose_block()),
        blocks_(ceil_div(pixels_, block_)),
        chunk_(layer.kernels.chunk_depth(layer.depth)),
        near_(even_piece(block_, kNearFloats / chunk_, band_)) {
    bands_ = scratch_.add<float>(near_ * layer.depth);
    sums_ = scratch_.add<float>(in_place_ ? 0 : panels.most_floats() * near_ + kSlack);
  }

  void operator()() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  [[nodiscard]] Index tasks() const { return call_.batch * blocks_; }
  [[nodiscard]] Range block_of(Index task) const { return piece(task % blocks_, block_, pixels_); }

  [[nodiscard]] Index choose_block() const {
    Index block = even_piece(pixels_, std::min<Index>(cache_floats() / 8 / layer_.depth, kMostPixels), band_);
    while (block > band_ && !call_.team.is_even(call_.batch * ceil_div(pixels_, block))) block -= band_;
    return even_piece(pixels_, block, band_);
  }

  void stage(Index image, Range block, float* bands) const {
    const Index whole = block.size() / band_;
    const Index rest = block.size() % band_;
    const Patch to{bands, layer_.depth * band_, band_};
    // A row is a band, and a column is a plane.
    Tensor from = source_;
    from.data = source_.at(image, 0, 0, block.begin);
    from.row = band_ * from.channel;
    layer_.kernels.load(from, {0, {0, whole}, {0, layer_.depth}, {0, band_}}, to);
    if (rest == 0) return;
    // What earlier calls left in unused lanes may be slow to compute with.
    if (rest % layer_.kernels.lanes != 0) std::fill_n(to.at(whole, 0).data, to.row, 0.0F);
    layer_.kernels.load(from, {0, {whole, 1}, {0, layer_.depth}, {0, rest}}, to.at(whole, 0));
  }

  void multiply(const Panel& panel, const float* bands, Index pixels, const Patch& sums,
                Lookahead& lookahead) const {
    const Index lanes = layer_.kernels.lanes;
    for (Index k = 0; k < layer_.depth; k += chunk_) {
      multiply_({.bands = bands + k * band_,
                 .band_step = layer_.depth * band_,
                 .pixels = pixels,
                 .filter = call_.packed + (panel.start * layer_.depth + k * panel.vectors) * lanes,
                 .filter_step = panel.vectors * lanes,
                 .depth = std::min(chunk_, layer_.depth - k),
                 .sums = sums.data,
                 .sum_step = sums.column,
                 .channels = panel.channels.size(),
                 .accumulate = k > 0,
                 .fetches_sums = in_place_ && is_far_ && k == 0,
                 .lookahead = &lookahead});
    }
  }

  void compute(Index task, std::byte* scratch) const {
    const Index image = task / blocks_;
    const Range block = block_of(task);
    Lookahead lookahead;
    if (is_far_ && task + 1 < tasks()) {
      const Range next = block_of(task + 1);
      lookahead.push(source_, {(task + 1) / blocks_, {0, 1}, {0, layer_.depth}, {next.begin, next.size()}});
    }
    lookahead.pace(block.size() / band_ * layer_.width / (layer_.kernels.registers / 4) * layer_.depth);
    for (Index first = block.begin; first < block.end; first += near_) {
      const Span pixels{first, std::min(near_, block.end - first)};
      stage(image, {first, first + pixels.count}, bands_.in(scratch));
      for (Index i = 0; i < panels_.size(); ++i) {
        const Panel& panel = panels_[i];
        const Box box{image, {0, 1}, {panel.channels.begin, panel.channels.size()}, pixels};
        const Patch sums = in_place_ ? epilogue_.target.patch(box) : Patch{sums_.in(scratch), 0, near_};
        multiply(panel, bands_.in(scratch), pixels.count, sums, lookahead);
        if (!in_place_) layer_.kernels.finish(epilogue_, box, sums);
      }
    }
  }

  const Layer& layer_;
  const Panels& panels_;
  const Call& call_;
  PlanarKernel multiply_;
  Tensor source_;
  Epilogue epilogue_;
  bool in_place_;  // Whether the tile stores into the target.
  bool is_far_;
  Index band_;  // In pixels, like the next two.
  Index pixels_;
  Index block_;
  Index blocks_;  // In an image.
  Index chunk_;
  Index near_;  // Pixels whose sources stay in the first-level cache, while all panels pass.

  ScratchMap scratch_;
  Slot<float> bands_;
  Slot<float> sums_;
};

}  // namespace

bool is_planar(const Layer& layer, const Call& call) {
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
  // Transposing wins where a plane's last band would be a large part of it, where the filter would leave the
  // cache between blocks, and where far sources would have to arrive faster than a tile can ask for them.
  const bool pays = layer.rows.target * layer.columns.target >= 12 * layer.kernels.lanes &&
                    layer.depth * layer.width <= cache_floats() / 2 &&
                    (layer.depth <= 4 * layer.width || !call.is_far(layer));
  return pays && is_flat(call.source) && is_flat(epilogue.target) && is_flat(epilogue.add) &&
         is_flat(epilogue.gate);
}

void run_planar(const Layer& layer, const Panels& panels, const Call& call) { Run(layer, panels, call)(); }

}  // namespace retrograd::cpu::conv
