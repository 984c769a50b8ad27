// Direct convolution: each phase of a block is one matrix product, of its pixels' sources with a panel of the
// filter. A panel holds its taps in the order in which they are used, so the filter is read as one stream.
#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/planar.h"
#include "cpu/conv/window.h"

namespace retrograd::cpu::conv {
namespace {

// Starting a task, in units of the products for one vector of target channels.
constexpr double kStartCost = 0.4;

// The epilogue is fastest on long runs of the target's memory.
Index bunch_channels(const Epilogue& epilogue) { return epilogue.target.is_channels_last() ? 1024 : 32; }

// About how many floats a block keeps in the cache: its sources, what its epilogue reads, and targets that
// are cleared ahead of their sums.
double footprint(const Layer& layer, const Blocks& blocks, const Epilogue& epilogue) {
  const auto span = [](const Axis& axis, Index targets) {
    return static_cast<double>(
        std::min(axis.most_sources(targets), axis.most_steps(targets) * axis.forward.taps));
  };
  const Index tensors = (epilogue.is_bypassed() ? 0 : 1) + (epilogue.add ? 1 : 0) + (epilogue.gate ? 1 : 0);
  const Index per_target =
      tensors * std::min(layer.width, bunch_channels(epilogue)) + (layer.has_gaps() ? layer.width : 0);
  return span(layer.rows, blocks.rows) * span(layer.columns, blocks.columns) *
             static_cast<double>(blocks.images * layer.depth) +
         static_cast<double>(blocks[0].pixels() * per_target);
}

// Enough pixels to pay for reading the filter, and few enough to fit the cache and to leave no thread idle.
Blocks choose_blocks(const Layer& layer, const Panels& panels, const Call& call) {
  // Of each phase. More of them pay for a task where a pixel is little work, and for a signal's long halo.
  const bool is_light = layer.taps() * layer.depth * panels.vectors() <= 32;
  const Index most_pixels = is_light || layer.columns.offsets.size() > 128 ? 1024 : 256;
  constexpr Index kEnoughPixels = 48;
  constexpr Index kLeastPixels = 16;
  constexpr Index kFilterCost = 4;  // In pixels.
  static constexpr Index kMostTargets = 2048;
  const auto capped = [](Index step) { return std::min(step, kMostTargets); };
  const Index phases = capped(layer.rows.target_step) * capped(layer.columns.target_step);
  const Index least_rows = layer.rows.offsets.size() > 1 ? 4 * capped(layer.rows.target_step) : 1;
  std::optional<Blocks> best;
  double least = 0;
  for (Index pixels = most_pixels; pixels >= kLeastPixels; pixels = pixels * 3 / 4) {
    const Blocks blocks(layer, call.batch, std::min(pixels * phases, kMostTargets), least_rows);
    if (pixels > kEnoughPixels &&
        footprint(layer, blocks, call.epilogue) > static_cast<double>(cache_floats()) / 4)
      continue;
    const Index rows = blocks[0].pixels() / phases;  // Of each product.
    const double time = Slabs(layer, panels, blocks.size(), call.team.size(), kStartCost).time() *
                        static_cast<double>(rows + kFilterCost);
    if (!best || time < least) std::tie(best, least) = std::pair(blocks, time);
    if (call.team.size() == 1 || blocks.size() >= Index{8} * call.team.size()) break;
  }
  return *best;
}

class Run {
 public:
  Run(const Layer& layer, const Panels& panels, Index panel_depth, const Call& call)
      : layer_(layer),
        panels_(panels),
        panel_depth_(panel_depth),
        call_(call),
        blocks_(choose_blocks(layer, panels, call)),
        slabs_(layer, panels, blocks_.size(), call.team.size(), kStartCost),
        bunch_(choose_bunch()),
        streams_(panels.vectors() * layer.kernels.lanes * panel_depth > cache_floats() / 4),
        is_far_(call.is_far(layer)),
        in_place_(call.epilogue.is_bypassed()) {
    if (!call.source.is_native() || layer.rows.meets_padding || layer.columns.meets_padding) {
      window_.emplace(layer, blocks_, slabs_.most_groups * layer.depth);
    }
    list_chunks();
    const Index pixels = blocks_[0].pixels();
    list_memory_.resize(2 * pixels + std::ssize(chunks_));
    first_list_ = list_pixels(blocks_[0], list_memory_.data());
    list_ = scratch_.add<Index>(std::ssize(list_memory_));
    sources_ = scratch_.add<float>(window_ ? window_->floats() : 0);
    sums_ = scratch_.add<float>(in_place_ ? 0 : blocks_.images * buffer_grid().image + kSlack);
  }

  void operator()() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  // Segments of one phase that are summed from zero.
  struct Chunk {
    Index phase;
    Range segments;
    Range depth;  // Its rows in a panel.
    // The offsets of its taps.
    Range rows;
    Range columns;
  };

  // Where the sources and the sums of each pixel lie.
  struct PixelList {
    Index* sources;
    Index* sums;
    Index* phase_ends;
    Index depth = 0;  // Of all pixels together.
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
  [[nodiscard]] bool is_shallow() const {
    return segments_.size() == 1 && layer_.kernels.is_shallow(panel_depth_) && !streams_;
  }
  // A tile of one vector has no time for the lookahead's steps. It requests a stream of sources by itself.
  [[nodiscard]] bool tile_requests_sources() const {
    return is_far_ && panels_.vectors() == 1 && !window_ && layer_.taps() == 1 &&
           layer_.depth % layer_.kernels.lanes == 0;
  }
  [[nodiscard]] Index choose_bunch() const {
    if (!layer_.groups_start_on_vectors()) return 1;
    return std::clamp<Index>(bunch_channels(call_.epilogue) / panels_.most_floats(), 1, slabs_.most_panels());
  }
  [[nodiscard]] Grid buffer_grid() const {
    const Index column = bunch_ * panels_.most_floats();
    return {blocks_.rows * blocks_.columns * column, blocks_.columns * column, column};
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
            layer_.kernels.chunk_depth(std::ssize(down.taps) * std::ssize(across.taps) * layer_.depth);
        for (const Tap& a : down.taps) {
          for (const Tap& b : across.taps) add_tap(phase, a, b, most);
        }
        ++phase;
      }
    }
  }

  void add_tap(Index phase, const Tap& a, const Tap& b, Index chunk_depth) {
    const auto include = [](Range& range, Index i) {
      range = {std::min(range.begin, i), std::max(range.end, i + 1)};
    };
    Index source = offset_of(a, b);
    for (const Index end = source + layer_.depth; source < end;) {
      if (chunks_.empty() || chunks_.back().phase != phase || chunks_.back().depth.size() == chunk_depth) {
        const Index row = chunks_.empty() ? 0 : chunks_.back().depth.end;
        chunks_.push_back({phase,
                           {std::ssize(segments_), std::ssize(segments_)},
                           {row, row},
                           {a.offset, a.offset},
                           {b.offset, b.offset}});
      }
      Chunk& chunk = chunks_.back();
      include(chunk.rows, a.offset);
      include(chunk.columns, b.offset);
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

  // Lists the pixels of a block, phase after phase, counting from its corner.
  [[nodiscard]] PixelList list_pixels(const Block& block, Index* memory) const {
    PixelList list{memory, memory + block.pixels(), memory + 2 * block.pixels()};
    const Axis& rows = layer_.rows;
    const Axis& columns = layer_.columns;
    const Grid sums = in_place_ ? grid_of(call_.epilogue.target) : buffer_grid();
    const Grid from = window_ ? Grid{window_->image, window_->row, window_->column} : grid_of(call_.source);
    const Index row_step = (window_ ? window_->rows.step() : rows.source_step) * from.row;
    const Index column_step = (window_ ? window_->columns.step() : columns.source_step) * from.column;
    const Index first_u = rows.steps_of(block.rows).begin;
    const Index first_v = columns.steps_of(block.columns).begin;
    Index* phase_end = list.phase_ends;
    Index pixel = 0;
    for (const Phase& down : rows.phases) {
      const Range us = rows.members(down, block.rows);
      for (const Phase& across : columns.phases) {
        const Range vs = columns.members(across, block.columns);
        for (Index n = 0; n < block.images.size(); ++n) {
          for (Index u = us.begin; u < us.end; ++u) {
            const Index source_row = n * from.image + (u - first_u) * row_step;
            const Index sum_row = n * sums.image + (rows.target_of(down, u) - block.rows.begin) * sums.row;
            for (Index v = vs.begin; v < vs.end; ++v, ++pixel) {
              list.sources[pixel] = source_row + (v - first_v) * column_step;
              list.sums[pixel] = sum_row + (columns.target_of(across, v) - block.columns.begin) * sums.column;
            }
          }
        }
        *phase_end++ = pixel;
        list.depth += block.images.size() * us.size() * vs.size() * std::ssize(down.taps) *
                      std::ssize(across.taps) * layer_.depth;
      }
    }
    return list;
  }

  // Most blocks have the same list as the first.
  [[nodiscard]] PixelList pixels_of(const Block& block, std::byte* scratch) const {
    const bool alike = block.pixels() == blocks_[0].pixels() &&
                       block.rows.begin % layer_.rows.target_step == 0 &&
                       block.columns.begin % layer_.columns.target_step == 0;
    return alike ? first_list_ : list_pixels(block, list_.in(scratch));
  }

  // The corner of the block's sources.
  [[nodiscard]] const float* stage(const Block& block, Span channels, std::byte* scratch) const {
    if (chunks_.empty()) return nullptr;
    if (window_) {
      window_->fill(call_.source, block, channels, sources_.in(scratch));
      return sources_.in(scratch);
    }
    return call_.source.floats_at(
        block.images.begin, layer_.rows.steps_of(block.rows).begin * layer_.rows.source_step,
        layer_.columns.steps_of(block.columns).begin * layer_.columns.source_step, channels.first);
  }

  // While a bunch is multiplied, what its epilogue reads arrives, and its share of the next
  // task's sources.
  void look_ahead(Index task, const Block& block, Range bunch, Range own, Lookahead& lookahead) const {
    for (Index n = block.images.begin; n < block.images.end; ++n) {
      lookahead.push(call_.epilogue, block.box(n, layer_.targets_of(panels_, bunch)));
    }
    if (task + 1 == tasks() || !is_far_ || tile_requests_sources()) return;
    const Index next_slab = (task + 1) % slabs_.size();
    const Block next = blocks_[(task + 1) / slabs_.size()];
    Block sources = next.sources(layer_);
    const Index rows = sources.rows.size();
    const Range part =
        share((bunch.begin - own.begin) / bunch_, ceil_div(own.size(), bunch_), sources.images.size() * rows);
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
    const float* const sources = stage(block, channels, scratch);
    const PixelList list = pixels_of(block, scratch);
    const Grid buffer = buffer_grid();
    if (layer_.has_gaps()) clear(block, layer_.targets_of(panels_, own), scratch);

    Lookahead lookahead;
    for (Index first = own.begin; first < own.end; first += bunch_) {
      const Range bunch{first, std::min(first + bunch_, own.end)};
      const Span targets = layer_.targets_of(panels_, bunch);
      float* const sums = in_place_ ? call_.epilogue.target.patch(block.box(block.images.begin, targets)).data
                                    : sums_.in(scratch);
      if (sources != nullptr) {
        look_ahead(task, block, bunch, own, lookahead);
        lookahead.pace(bunch.size() * list.depth / layer_.kernels.tile_pixels(panels_[first].vectors));
        for (Index i = bunch.begin; i < bunch.end;) {
          const Panel& panel = panels_[i];
          const Range some{i, i + (is_shallow() ? panels_.alike({i, bunch.end}) : 1)};
          i = some.end;
          multiply(block, some, sources + (panel.group * layer_.depth - channels.first),
                   sums + (panel.start - panels_[first].start) * layer_.kernels.lanes, list, lookahead);
        }
      }
      for (Index n = 0; !in_place_ && n < block.images.size(); ++n) {
        layer_.kernels.finish(call_.epilogue, block.box(block.images.begin + n, targets),
                              {sums + n * buffer.image, buffer.row, buffer.column});
      }
    }
  }

  // Zeros for the targets that no tap reaches. Writing them all is faster than stepping around the others.
  void clear(const Block& block, Span channels, std::byte* scratch) const {
    if (!in_place_) {
      std::fill_n(sums_.in(scratch), blocks_.images * buffer_grid().image, 0.0F);
      return;
    }
    for (Index n = block.images.begin; n < block.images.end; ++n) {
      const Patch target = call_.epilogue.target.patch(block.box(n, channels));
      const Index run = target.column == channels.count ? block.columns.size() : 1;
      for (Index y = 0; y < block.rows.size(); ++y) {
        for (Index x = 0; x < block.columns.size(); x += run)
          std::fill_n(target.at(y, x).data, run * channels.count, 0.0F);
      }
    }
  }

  void multiply(const Block& block, Range some, const float* sources, float* sums, const PixelList& list,
                Lookahead& lookahead) const {
    const Index lanes = layer_.kernels.lanes;
    const Panel& panel = panels_[some.begin];
    const Panel& last = panels_[some.end - 1];
    const float* const filter = call_.packed + panel.start * lanes * panel_depth_;
    constexpr Index kLeadPixels = 12;
    const bool fetches = is_far_ && in_place_ && some.size() == panels_.size();
    // Chunks whose taps lie beyond these meet nothing but padding, as many do with a large dilation.
    const Range rows = layer_.rows.offsets_that_reach(block.rows);
    const Range columns = layer_.columns.offsets_that_reach(block.columns);
    Index started = -1;  // The last phase that has sums.
    for (const Chunk& chunk : chunks_) {
      const bool is_last = &chunk == &chunks_.back() || (&chunk + 1)->phase != chunk.phase;
      const bool is_idle = !rows.meets(chunk.rows) || !columns.meets(chunk.columns);
      if (is_idle && (started == chunk.phase || !is_last)) continue;
      const Index first = chunk.phase > 0 ? list.phase_ends[chunk.phase - 1] : 0;
      layer_.kernels.multiply(
          {.source = sources,
           .source_offsets = list.sources + first,
           .sums = sums,
           .sum_offsets = list.sums + first,
           .pixels = list.phase_ends[chunk.phase] - first,
           .panel = filter + chunk.depth.begin * panel.vectors * lanes,
           .vectors = panel.vectors,
           .segments = std::span(segments_).subspan(chunk.segments.begin, chunk.segments.size()),
           .accumulate = std::exchange(started, chunk.phase) == chunk.phase,
           .streams = streams_,
           .lookahead = &lookahead,
           .panels = some.size(),
           .unused_lanes = in_place_ ? last.vectors * lanes - last.channels.size() : 0,
           .lead = fetches ? kLeadPixels * layer_.width : 0,
           .source_lead = tile_requests_sources() ? 2 * kLeadPixels * layer_.depth : 0});
    }
  }

  const Layer& layer_;
  const Panels& panels_;
  Index panel_depth_;
  const Call& call_;
  Blocks blocks_;
  Slabs slabs_;
  Index bunch_;   // Panels that are finished together.
  bool streams_;  // Whether the filter is too large to stay in the cache.
  bool is_far_;
  bool in_place_;                 // Whether the tile stores into the target.
  std::optional<Window> window_;  // Without one, it reads the source where that lies.
  std::vector<Segment> segments_;
  std::vector<Chunk> chunks_;
  std::vector<Index> list_memory_;
  PixelList first_list_{};

  ScratchMap scratch_;
  Slot<Index> list_;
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
  [[nodiscard]] std::string packing_order() const override { return "direct " + name_taps(layer_); }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, in panels of up to ", panels_.most_floats(), " channels");
  }

  void pack(const Filter& filter, float* packed, const Team& team) const override {
    filter.pack_taps(panels_, taps_, packed, team);
  }

  void run(const Call& call) const override {
    if (is_planar(layer_, call)) return run_planar(layer_, panels_, call);
    Run(layer_, panels_, panel_depth(), call)();
  }

 private:
  [[nodiscard]] Index panel_depth() const { return std::ssize(taps_) * layer_.depth; }

  const Layer& layer_;
  Panels panels_;
  std::vector<Index> taps_;
};

}  // namespace

std::unique_ptr<Algorithm> make_direct(const Layer& layer) { return std::make_unique<Direct>(layer); }

}  // namespace retrograd::cpu::conv
