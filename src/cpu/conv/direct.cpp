// Direct convolution: each phase of a block is one matrix product, of its pixels' sources with a panel of the
// filter. A panel holds its taps in the order in which they are used, so the filter is read as one stream.
#include <algorithm>
#include <optional>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/window.h"

namespace retrograd::cpu::conv {
namespace {

// The filter's taps, phase after phase.
std::vector<Index> taps_in_order(const Layer& layer) {
  std::vector<Index> order;
  for (const Phase& down : layer.rows.phases) {
    for (const Phase& across : layer.columns.phases) {
      for (const Tap& a : down.taps) {
        for (const Tap& b : across.taps) order.push_back(a.index * layer.columns.forward.taps + b.index);
      }
    }
  }
  return order;
}

// Enough pixels to pay for streaming the filter, and few enough that their sources stay in the cache.
Blocks choose_blocks(const Layer& layer, const Panels& panels, const Call& call) {
  constexpr Index kLeastPixels = 64;
  constexpr Index kMostPixels = 256;
  constexpr Index kMostTargets = 2048;
  const auto capped = [&](Index step) { return std::min(step, kMostTargets); };
  const Index phases = capped(layer.rows.target_step) * capped(layer.columns.target_step);
  const Index least_rows = layer.rows.offsets.size() > 1 ? 4 * capped(layer.rows.target_step) : 1;
  const auto span = [](const Axis& axis, Index targets) {
    return static_cast<double>(
        std::min(axis.most_sources(targets), axis.most_steps(targets) * axis.forward.taps));
  };
  for (Index pixels = kMostPixels;; pixels = pixels * 3 / 4) {
    const Blocks blocks(layer, call.batch, std::min(pixels * phases, kMostTargets), least_rows);
    const double sources = span(layer.rows, blocks.rows) * span(layer.columns, blocks.columns) *
                           static_cast<double>(blocks.images * layer.depth);
    const bool fits = sources <= static_cast<double>(cache_floats()) / 4;
    const bool enough = call.team.size() == 1 || blocks.size() * panels.size() >= Index{4} * call.team.size();
    if ((fits && enough) || pixels <= kLeastPixels) return blocks;
  }
}

class Run {
 public:
  Run(const Layer& layer, const Panels& panels, Index panel_depth, const Call& call)
      : layer_(layer),
        panels_(panels),
        panel_depth_(panel_depth),
        call_(call),
        blocks_(choose_blocks(layer, panels, call)),
        slabs_(layer, panels, blocks_.size(), call.team.size(), 0.1),
        in_place_(call.epilogue.is_bypassed() && layer.width % layer.kernels.lanes == 0 &&
                  !layer.has_gaps()) {
    if (!call.source.is_native() || layer.rows.meets_padding || layer.columns.meets_padding) {
      window_.emplace(layer, blocks_, slabs_.most_groups * layer.depth);
    }
    list_chunks();
    const Index pixels = blocks_.images * blocks_.rows * blocks_.columns;
    source_offsets_ = scratch_.add<Index>(pixels);
    sum_offsets_ = scratch_.add<Index>(pixels);
    phase_ends_ = scratch_.add<Index>(std::ssize(chunks_));
    sources_ = scratch_.add<float>(window_ ? window_->floats() : 0);
    sums_ = scratch_.add<float>(in_place_ ? 0 : pixels * panels.most_floats() + kSlack);
  }

  void operator()() const {
    call_.team.run(tasks(), scratch_.bytes(),
                   [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // Segments of one phase that are summed from zero.
  struct Chunk {
    Index phase;
    Range segments;
    Range depth;  // Its rows in a panel.
    bool accumulate;
  };

  // Strides of pixels, in floats.
  struct Grid {
    Index image;
    Index row;
    Index column;
  };

  static Grid grid_of(const Tensor& tensor) {
    return {tensor.image / kFloatBytes, tensor.row / kFloatBytes, tensor.column / kFloatBytes};
  }
  [[nodiscard]] Index tasks() const { return blocks_.size() * slabs_.size(); }
  [[nodiscard]] Grid buffer_grid() const {
    const Index row = blocks_.columns * panels_.most_floats();
    return {blocks_.rows * row, row, panels_.most_floats()};
  }

  [[nodiscard]] Index offset_of(const Tap& a, const Tap& b) const {
    if (window_) return window_->rows.place(a) * window_->row + window_->columns.place(b) * window_->column;
    const Grid grid = grid_of(call_.source);
    return a.offset * grid.row + b.offset * grid.column;
  }

  void list_chunks() {
    Index phase = 0;
    for (const Phase& down : layer_.rows.phases) {
      for (const Phase& across : layer_.columns.phases) {
        const Index most =
            even_piece(std::ssize(down.taps) * std::ssize(across.taps) * layer_.depth, kChunkDepth, 4);
        for (const Tap& a : down.taps) {
          for (const Tap& b : across.taps) add_tap(phase, offset_of(a, b), most);
        }
        ++phase;
      }
    }
  }

  void add_tap(Index phase, Index source, Index chunk_depth) {
    for (const Index end = source + layer_.depth; source < end;) {
      const bool continues = !chunks_.empty() && chunks_.back().phase == phase;
      if (!continues || chunks_.back().depth.size() == chunk_depth) {
        const Index row = chunks_.empty() ? 0 : chunks_.back().depth.end;
        chunks_.push_back({phase, {std::ssize(segments_), std::ssize(segments_)}, {row, row}, continues});
      }
      Chunk& chunk = chunks_.back();
      // Taps on neighbouring pixels make one segment, which matters where the channels are few.
      if (chunk.segments.size() == 0 || segments_.back().source + segments_.back().depth != source) {
        segments_.push_back({source, 0});
        ++chunk.segments.end;
      }
      const Index depth = std::min(end - source, chunk_depth - chunk.depth.size());
      segments_.back().depth += depth;
      chunk.depth.end += depth;
      source += depth;
    }
  }

  // Says where the sources and the sums of each pixel lie, phase after phase.
  void list_pixels(const Block& block, std::byte* scratch) const {
    const Axis& rows = layer_.rows;
    const Axis& columns = layer_.columns;
    const Grid sums = in_place_ ? grid_of(call_.epilogue.target) : buffer_grid();
    const Grid from = window_ ? Grid{window_->image, window_->row, window_->column} : grid_of(call_.source);
    const Index row_step = window_ ? window_->rows.step() : rows.source_step;
    const Index column_step = window_ ? window_->columns.step() : columns.source_step;
    const Index first_u = window_ ? rows.steps_of(block.rows).begin : 0;
    const Index first_v = window_ ? columns.steps_of(block.columns).begin : 0;
    Index* const source_offsets = source_offsets_.in(scratch);
    Index* const sum_offsets = sum_offsets_.in(scratch);
    Index* phase_end = phase_ends_.in(scratch);
    Index pixel = 0;
    for (const Phase& down : rows.phases) {
      const Range us = rows.members(down, block.rows);
      for (const Phase& across : columns.phases) {
        const Range vs = columns.members(across, block.columns);
        for (Index n = 0; n < block.images.size(); ++n) {
          for (Index u = us.begin; u < us.end; ++u) {
            const Index source_row = n * from.image + (u - first_u) * row_step * from.row;
            const Index sum_row = n * sums.image + (rows.target_of(down, u) - block.rows.begin) * sums.row;
            for (Index v = vs.begin; v < vs.end; ++v, ++pixel) {
              source_offsets[pixel] = source_row + (v - first_v) * column_step * from.column;
              sum_offsets[pixel] =
                  sum_row + (columns.target_of(across, v) - block.columns.begin) * sums.column;
            }
          }
        }
        *phase_end++ = pixel;
      }
    }
  }

  void request_targets(const Block& block, Index panel, Lookahead& lookahead) const {
    const Span channels = layer_.targets_of(panels_[panel]);
    for (Index n = block.images.begin; n < block.images.end; ++n) {
      lookahead.push(call_.epilogue, block.box(n, channels));
    }
  }

  // While a panel is multiplied, the targets of the next arrive, and at the end the next task's sources.
  void look_ahead(Index task, const Block& block, Index panel, Range own, Lookahead& lookahead) const {
    const bool last_task = task + 1 == tasks();
    const Index next_slab = (task + 1) % slabs_.size();
    const Block next = last_task ? block : blocks_[(task + 1) / slabs_.size()];
    if (!in_place_) {
      request_targets(block, panel, lookahead);
    } else if (panel + 1 < own.end) {
      request_targets(block, panel + 1, lookahead);
    } else if (!last_task) {
      request_targets(next, slabs_.panels(next_slab).begin, lookahead);
    }
    if (last_task) return;
    Block sources = next.sources(layer_);
    const Index rows = sources.rows.size();
    const Range part = share(panel - own.begin, own.size(), sources.images.size() * rows);
    for (Index first = part.begin; first < part.end; first += sources.rows.size()) {
      const Index top = layer_.rows.sources_of(next.rows).begin + first % rows;
      sources.rows = {top, top + std::min(part.end - first, rows - first % rows)};
      lookahead.push(call_.source, sources.box(next.images.begin + first / rows,
                                               layer_.sources_of(slabs_.groups(next_slab))));
    }
  }

  void compute(Index task, std::byte* scratch) const {
    const Block block = blocks_[task / slabs_.size()];
    const Range own = slabs_.panels(task % slabs_.size());
    const Span channels = layer_.sources_of(slabs_.groups(task % slabs_.size()));
    const float* sources = sources_.in(scratch);
    if (!chunks_.empty()) {
      list_pixels(block, scratch);
      if (window_) {
        window_->fill(call_.source, block, channels, sources_.in(scratch));
      } else {
        sources = call_.source.floats_at(block.images.begin, 0, 0, channels.first);
      }
    }
    const Grid buffer = buffer_grid();
    if (layer_.has_gaps()) std::fill_n(sums_.in(scratch), blocks_.images * buffer.image, 0.0F);

    Lookahead lookahead;
    for (Index i = own.begin; i < own.end; ++i) {
      const Panel panel = panels_[i];
      const Span targets = layer_.targets_of(panel);
      float* const sums = in_place_ ? call_.epilogue.target.patch(block.box(block.images.begin, targets)).data
                                    : sums_.in(scratch);
      look_ahead(task, block, i, own, lookahead);
      multiply(panel, sources + (panel.group * layer_.depth - channels.first), sums, lookahead, scratch);
      for (Index n = 0; !in_place_ && n < block.images.size(); ++n) {
        layer_.kernels.finish(call_.epilogue, block.box(block.images.begin + n, targets),
                              {sums + n * buffer.image, buffer.row, buffer.column});
      }
    }
  }

  void multiply(const Panel& panel, const float* sources, float* sums, Lookahead& lookahead,
                std::byte* scratch) const {
    const Index lanes = layer_.kernels.lanes;
    const float* const filter = call_.packed + panel.start * lanes * panel_depth_;
    const bool streams = panels_.vectors() * lanes * panel_depth_ > cache_floats() / 4;
    const Index* const phase_ends = phase_ends_.in(scratch);
    for (const Chunk& chunk : chunks_) {
      const Index first = chunk.phase > 0 ? phase_ends[chunk.phase - 1] : 0;
      layer_.kernels.multiply(
          {.source = sources,
           .source_offsets = source_offsets_.in(scratch) + first,
           .sums = sums,
           .sum_offsets = sum_offsets_.in(scratch) + first,
           .pixels = phase_ends[chunk.phase] - first,
           .panel = filter + chunk.depth.begin * panel.vectors * lanes,
           .vectors = panel.vectors,
           .segments = std::span(segments_).subspan(chunk.segments.begin, chunk.segments.size()),
           .accumulate = chunk.accumulate,
           .streams = streams,
           .lookahead = &lookahead});
    }
  }

  const Layer& layer_;
  const Panels& panels_;
  Index panel_depth_;
  const Call& call_;
  Blocks blocks_;
  Slabs slabs_;
  bool in_place_;                 // Whether the tile stores into the target.
  std::optional<Window> window_;  // Without one, it reads the source where that lies.
  std::vector<Segment> segments_;
  std::vector<Chunk> chunks_;

  ScratchMap scratch_;
  Slot<Index> source_offsets_;
  Slot<Index> sum_offsets_;
  Slot<Index> phase_ends_;
  Slot<float> sources_;
  Slot<float> sums_;
};

class Direct final : public Algorithm {
 public:
  explicit Direct(const Layer& layer)
      : layer_(layer), panels_(layer.groups, layer.width, layer.kernels), taps_(taps_in_order(layer)) {}

  [[nodiscard]] double cycles() const override {
    const double products =
        layer_.rows.products() * layer_.columns.products() * static_cast<double>(layer_.depth);
    const auto stores = static_cast<double>(layer_.rows.target * layer_.columns.target);
    const double arithmetic = static_cast<double>(layer_.batch) * (products + 6 * stores) * panels_.cycles();
    return std::max(arithmetic, static_cast<double>(packed_floats()) * kCyclesPerFarFloat);
  }
  [[nodiscard]] Index packed_floats() const override {
    return panels_.vectors() * layer_.kernels.lanes * panel_depth();
  }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, ", panels_.size(), " panels of up to ", panels_.most_floats(), " channels");
  }

  void pack(const Filter& filter, float* packed, const Team& team) const override {
    filter.for_each_piece(panels_, team, [&](const Panel& panel, Range depth, const float* piece) {
      const Index floats = panel.vectors * layer_.kernels.lanes;
      float* to = packed + panel.start * layer_.kernels.lanes * panel_depth() + depth.begin * floats;
      for (Index i = 0; i < std::ssize(taps_); ++i) {
        std::copy_n(piece + taps_[i] * depth.size() * floats, depth.size() * floats,
                    to + i * layer_.depth * floats);
      }
    });
  }

  void run(const Call& call) const override { Run(layer_, panels_, panel_depth(), call)(); }

 private:
  [[nodiscard]] Index panel_depth() const { return std::ssize(taps_) * layer_.depth; }

  const Layer& layer_;
  Panels panels_;
  std::vector<Index> taps_;
};

}  // namespace

std::unique_ptr<Algorithm> make_direct(const Layer& layer) { return std::make_unique<Direct>(layer); }

}  // namespace retrograd::cpu::conv
