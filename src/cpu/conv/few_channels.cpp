// The backward pass of a layer with few input channels, such as a network's first. Vectors along three
// channels would be mostly empty, so here they run along the taps and the channels together: each pixel of dy
// is multiplied into its whole window, and the windows are added into a ring of target rows.
#include <algorithm>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/tasks.h"

namespace retrograd::cpu::conv {
namespace {

// Larger windows are left to the direct algorithm, which bounds the ring.
constexpr Index kLargestWindow = 64;
// Target columns in a block. The order of the sums depends on it, so nothing but the layer may.
constexpr Index kMostColumns = 512;

Index window_of(const ConvAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

// The target under the first tap of source `i`.
Index corner_of(const ConvAxis& axis, Index i) { return i * axis.stride - axis.pad_before; }

// The sources whose windows meet `targets`, as if the image had no end.
Range reaching(const ConvAxis& axis, Range targets) {
  return {ceil_div(targets.begin + axis.pad_before - window_of(axis) + 1, axis.stride),
          floor_div(targets.end - 1 + axis.pad_before, axis.stride) + 1};
}

Range existing(const ConvAxis& axis, Range sources) {
  return {std::clamp<Index>(sources.begin, 0, axis.output), std::clamp<Index>(sources.end, 0, axis.output)};
}

class Run {
 public:
  Run(const Layer& layer, const Panels& panels, const Call& call)
      : layer_(layer),
        rows_(layer.rows.forward),
        columns_(layer.columns.forward),
        panels_(panels),
        call_(call),
        width_(even_piece(columns_.input, kMostColumns)),
        across_(ceil_div(columns_.input, width_)),
        bands_(choose_bands()),
        most_sources_(ceil_div(width_ + window_of(columns_), columns_.stride)),
        rows_at_once_(ceil_div(48, most_sources_)),
        pitch_(panels.vectors() * layer.kernels.lanes),
        ring_row_((width_ + 2 * window_of(columns_)) * layer.width + kSlack) {
    const Index pixels = rows_at_once_ * most_sources_;
    for (Index i = 0; i < pixels; ++i) product_offsets_.push_back(i * pitch_);
    source_offsets_ = scratch_.add<Index>(pixels);
    sources_ = scratch_.add<float>(call.source.is_native() ? 0 : pixels * layer.depth);
    products_ = scratch_.add<float>(pixels * pitch_ + kSlack);
    ring_ = scratch_.add<float>(window_of(rows_) * ring_row_);
  }

  void operator()() const {
    call_.team.run(call_.batch * across_ * bands_, scratch_.bytes(),
                   [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // Each band repeats the sources that it shares with the one above.
  [[nodiscard]] Index choose_bands() const {
    const Index threads = call_.team.size();
    const auto time = [&](Index bands) {
      return ceil_div(call_.batch * across_ * bands, threads) *
             (ceil_div(rows_.input, bands) + window_of(rows_));
    };
    Index best = 1;
    for (Index bands = 2; bands <= std::min(threads, rows_.input); ++bands) {
      if (time(bands) < time(best)) best = bands;
    }
    return best;
  }

  // Fills `products_` with the window of each pixel in `box`.
  void multiply(const Box& box, Lookahead& lookahead, std::byte* scratch) const {
    Patch sources{sources_.in(scratch), box.columns.count * layer_.depth, layer_.depth};
    if (call_.source.is_native()) {
      sources = call_.source.patch(box);
    } else {
      layer_.kernels.load(call_.source, box, sources);
    }
    Index* offset = source_offsets_.in(scratch);
    for (Index y = 0; y < box.rows.count; ++y) {
      for (Index x = 0; x < box.columns.count; ++x) *offset++ = y * sources.row + x * sources.column;
    }
    const Index lanes = layer_.kernels.lanes;
    const Index chunk = layer_.kernels.chunk_depth(layer_.depth);
    const bool streams = pitch_ * layer_.depth > cache_floats() / 4;
    const bool shallow = layer_.kernels.is_shallow(layer_.depth) && !streams;
    for (Index i = 0, count = 1; i < panels_.size(); i += count) {
      const Panel panel = panels_[i];
      if (shallow) count = panels_.alike({i, panels_.size()});
      for (Index k = 0; k < layer_.depth; k += chunk) {
        const Segment segment{k, std::min(chunk, layer_.depth - k)};
        layer_.kernels.multiply(
            {.source = sources.data,
             .source_offsets = source_offsets_.in(scratch),
             .sums = products_.in(scratch) + panel.start * lanes,
             .sum_offsets = product_offsets_.data(),
             .pixels = box.rows.count * box.columns.count,
             .panel = call_.packed + (panel.start * layer_.depth + k * panel.vectors) * lanes,
             .vectors = panel.vectors,
             .segments = {&segment, 1},
             .accumulate = k > 0,
             .streams = streams,
             .lookahead = &lookahead,
             .panels = count});
      }
    }
  }

  // The ring's place for target (y, x). A row has a window's margin on either side.
  [[nodiscard]] float* ring_at(const Block& block, Index y, Index x, std::byte* scratch) const {
    return ring_.in(scratch) + y % window_of(rows_) * ring_row_ +
           (x - block.columns.begin + window_of(columns_)) * layer_.width;
  }

  void add_windows(const Block& block, Index source_row, Range sources, const float* products,
                   std::byte* scratch) const {
    // Without dilation, a row of taps is one run.
    const Index taps = columns_.dilation == 1 ? columns_.taps : 1;
    for (Index a = 0; a < rows_.taps; ++a) {
      const Index y = corner_of(rows_, source_row) + a * rows_.dilation;
      for (Index b = 0; block.rows.holds(y) && b < columns_.taps; b += taps) {
        float* const to =
            ring_at(block, y, corner_of(columns_, sources.begin) + b * columns_.dilation, scratch);
        layer_.kernels.add_runs(products + (a * columns_.taps + b) * layer_.width, pitch_, to,
                                columns_.stride * layer_.width, sources.size(), taps * layer_.width);
      }
    }
  }

  void finish_row(const Block& block, Index y, std::byte* scratch) const {
    const Box box{block.images.begin, {y, 1}, {block.columns.begin, block.columns.size()}, {0, layer_.width}};
    layer_.kernels.finish(call_.epilogue, box,
                          {ring_at(block, y, block.columns.begin, scratch), 0, layer_.width});
    std::fill_n(ring_.in(scratch) + y % window_of(rows_) * ring_row_, ring_row_, 0.0F);
  }

  void compute(Index task, std::byte* scratch) const {
    const Index image = task / (across_ * bands_);
    const Block block{{image, image + 1},
                      share(task % bands_, bands_, rows_.input),
                      piece(task / bands_ % across_, width_, columns_.input)};
    const Range ys = existing(rows_, reaching(rows_, block.rows));
    const Range xs = existing(columns_, reaching(columns_, block.columns));
    const auto box_at = [&](Index y) {
      return Box{image, {y, std::min(rows_at_once_, ys.end - y)}, {xs.begin, xs.size()}, {0, layer_.depth}};
    };
    std::fill_n(ring_.in(scratch), window_of(rows_) * ring_row_, 0.0F);
    Index finished = block.rows.begin;
    for (Index first = ys.begin; xs.size() > 0 && first < ys.end; first += rows_at_once_) {
      const Box box = box_at(first);
      Lookahead lookahead;
      lookahead.push(call_.source, box_at(first + rows_at_once_));
      lookahead.pace(panels_.size() * layer_.depth * box.rows.count * xs.size() / 8);
      multiply(box, lookahead, scratch);
      for (Index i = 0; i < box.rows.count; ++i) {
        for (; finished < corner_of(rows_, first + i); ++finished) finish_row(block, finished, scratch);
        add_windows(block, first + i, xs, products_.in(scratch) + i * xs.size() * pitch_, scratch);
      }
    }
    for (; finished < block.rows.end; ++finished) finish_row(block, finished, scratch);
  }

  const Layer& layer_;
  const ConvAxis& rows_;
  const ConvAxis& columns_;
  const Panels& panels_;
  const Call& call_;
  Index width_;  // Of a block.
  Index across_;
  Index bands_;
  Index most_sources_;  // In a row of a block.
  Index rows_at_once_;
  Index pitch_;  // Of a pixel's products.
  Index ring_row_;
  std::vector<Index> product_offsets_;

  ScratchMap scratch_;
  Slot<Index> source_offsets_;
  Slot<float> sources_;
  Slot<float> products_;
  Slot<float> ring_;
};

class FewChannels final : public Algorithm {
 public:
  explicit FewChannels(const Layer& layer)
      : layer_(layer), panels_(1, layer.taps() * layer.width, layer.kernels) {}

  [[nodiscard]] double cycles() const override {
    const ConvAxis& columns = layer_.columns.forward;
    const Index lanes = layer_.kernels.lanes;
    const Index additions =
        layer_.rows.forward.taps * (columns.dilation == 1 ? ceil_div(columns.taps * layer_.width, lanes)
                                                          : columns.taps * ceil_div(layer_.width, lanes));
    const double per_source =
        static_cast<double>(layer_.depth + 6) * panels_.cycles() + 4.0 * static_cast<double>(additions);
    return static_cast<double>(layer_.batch * layer_.rows.source * layer_.columns.source) * per_source;
  }
  [[nodiscard]] Index packed_floats() const override {
    return panels_.vectors() * layer_.kernels.lanes * layer_.depth;
  }
  [[nodiscard]] bool finishes_whole_vectors() const override { return true; }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, ", panels_.vectors(), " vectors over taps and channels");
  }

  // As [panel][depth][tap and channel].
  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index lanes = layer_.kernels.lanes;
    std::fill_n(packed, packed_floats(), 0.0F);
    const Panels channels(1, layer_.width, layer_.kernels);
    filter.for_each_piece(channels, team, [&](const Panel& from, Range depth, const float* piece) {
      const Index floats = from.vectors * lanes;
      for (Index i = 0; i < panels_.size(); ++i) {
        const Panel panel = panels_[i];
        for (Index j = panel.channels.begin; j < panel.channels.end; ++j) {
          if (!from.channels.holds(j % layer_.width)) continue;
          const float* weight =
              piece + j / layer_.width * depth.size() * floats + j % layer_.width - from.channels.begin;
          float* const to = packed + panel.start * lanes * layer_.depth + (j - panel.channels.begin);
          for (Index k = depth.begin; k < depth.end; ++k, weight += floats)
            to[k * panel.vectors * lanes] = *weight;
        }
      }
    });
  }

  void run(const Call& call) const override { Run(layer_, panels_, call)(); }

 private:
  const Layer& layer_;
  Panels panels_;
};

}  // namespace

std::unique_ptr<Algorithm> make_few_channels(const Layer& layer) {
  const auto applies = [](const Axis& axis) {
    return !axis.phases.empty() && std::max(window_of(axis.forward), axis.forward.stride) <= kLargestWindow;
  };
  if (layer.direction == Direction::forward || layer.groups > 1 || layer.width >= 2 * layer.kernels.lanes) {
    return nullptr;
  }
  return applies(layer.rows) && applies(layer.columns) ? std::make_unique<FewChannels>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
