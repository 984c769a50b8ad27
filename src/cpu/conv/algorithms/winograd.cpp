// Winograd's F(4x4, 3x3) and F(2x2, 3x3). A task takes a block of tiles to their points, multiplies each
// point by its own filter matrix and takes the result back, all within the cache. A dilated layer is several
// plain ones on interleaved sub-grids.
#include <algorithm>

#include "core/text.h"
#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {
namespace {

class TileAxis {
 public:
  TileAxis(const Axis& axis, Index size)
      : grids(std::min(axis.forward.dilation, axis.target)),
        tiles(ceil_div(ceil_div(axis.target, axis.forward.dilation), size)),
        axis_(axis),
        size_(size) {}

  [[nodiscard]] Extent sources(Index grid, Range some) const {
    return extent(grid + axis_.origin, some, 2, axis_.source);
  }
  [[nodiscard]] Extent targets(Index grid, Range some) const { return extent(grid, some, 0, axis_.target); }

  Index grids;
  Index tiles;  // In each sub-grid.

 private:
  [[nodiscard]] Extent extent(Index origin, Range some, Index overlap, Index limit) const {
    const Index step = axis_.forward.dilation;
    return {origin + some.begin * size_ * step, some.size() * size_ + overlap, step, limit};
  }

  const Axis& axis_;
  Index size_;
};

// A rectangle of tiles in one sub-grid of one image, as sources or as targets.
struct Area {
  [[nodiscard]] Box box(Span channels) const { return {image, rows.span, columns.span, channels}; }

  Index image;
  Extent rows;
  Extent columns;
  Index tile_rows;
  Index tile_columns;
  Index first_tile;  // In its block.
};

enum class Side : std::uint8_t { sources, targets };

// The tiles of a layer, numbered by image, sub-grid, row and column.
struct Tiling {
  static constexpr Index kAreaTiles = 16;

  Tiling(const Layer& layer, Index tile_size)
      : size(tile_size), rows(layer.rows, size), columns(layer.columns, size) {}

  [[nodiscard]] Index points() const { return (size + 2) * (size + 2); }
  [[nodiscard]] Index per_image() const { return rows.grids * columns.grids * rows.tiles * columns.tiles; }

  // Covers a block with areas of at most kAreaTiles.
  template <class Visit>
  void for_each_area(Range block, Side side, const Visit& visit) const {
    for (Index tile = block.begin; tile < block.end;) {
      const Index x = tile % columns.tiles;
      const Index y = tile / columns.tiles % rows.tiles;
      const Index grid = tile / (columns.tiles * rows.tiles);
      const Index most = std::min(block.end - tile, kAreaTiles);
      const Index width = std::min(most, columns.tiles - x);
      const Index height = width == columns.tiles ? std::min(most / width, rows.tiles - y) : 1;
      const auto extent = side == Side::sources ? &TileAxis::sources : &TileAxis::targets;
      visit(Area{grid / (columns.grids * rows.grids),
                 (rows.*extent)(grid / columns.grids % rows.grids, {y, y + height}),
                 (columns.*extent)(grid % columns.grids, {x, x + width}), height, width, tile - block.begin});
      tile += width * height;
    }
  }

  Index size;
  TileAxis rows;
  TileAxis columns;
};

// Moves to transform one vector of one point.
constexpr double kTransformMoves = 4;

class WinogradTasks {
 public:
  WinogradTasks(const Layer& layer, const Panels& panels, const Tiling& tiling, const Call& call)
      : layer_(layer),
        panels_(panels),
        tiling_(tiling),
        call_(call),
        transforms_(winograd_kernels(layer.kernels.isa, tiling.size)),
        lanes_(layer.kernels.lanes),
        tiles_(call.batch * tiling.per_image()),
        sizes_(layer.tile, {layer.source_channels, panels.group_columns(), tiling.points() * layer.groups},
               layer.caches),
        chunks_(layer.source_channels, sizes_.chunk_depth),
        block_(choose_block()),
        slabs_(slabs_for(block_)),
        pitch_(spread_pitch(std::max(round_up(slabs_.most_groups * layer.source_channels, lanes_),
                                     slabs_.most_panels() * panels.most_columns()))),
        point_step_(spread_pitch(block_ * pitch_)) {
    for (Index tile = 0; tile < block_; ++tile) offsets_.push_back(tile * pitch_);
    points_ = scratch_.add<float>((tiling.points() + 1) * point_step_);
    pixels_ = scratch_.add<float>(Tiling::kAreaTiles * tiling.points() * kStagedChannels + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(), [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  static constexpr Index kStagedChannels = 64;

  [[nodiscard]] Index tasks() const { return ceil_div(tiles_, block_) * slabs_.size(); }
  [[nodiscard]] Range block_of(Index task) const { return piece(task / slabs_.size(), block_, tiles_); }

  [[nodiscard]] Slabs slabs_for(Index block) const {
    // Each slab takes the tiles to their points again.
    const double start_cost = kTransformMoves * 2 / static_cast<double>(lanes_);
    return {layer_, panels_, ceil_div(tiles_, block), call_.team.size(), start_cost};
  }

  // A block pays for streaming the filter once. It should still fit the cache, and leave no thread idle.
  [[nodiscard]] Index choose_block() const {
    // A large block gains little more, so a larger batch does not get one.
    constexpr Index kMostFloats = Index{9} << 16;
    constexpr Index kEnoughTiles = 32;
    const double filter_cost = sizes_.right_exceeds_cache ? 6 : 1;  // In tiles.
    Index best = 0;
    double least = 0;
    // The smallest block is one register tile, for a team that would otherwise lack tasks.
    for (Index most = call_.team.size() > 4 ? 6 : 12; most <= 120; most += 6) {
      const Index block = std::min(even_piece(tiles_, most, tiles_ > 8 * most ? 6 : 1), tiles_);
      const Slabs slabs = slabs_for(block);
      const Index channels =
          std::max(slabs.most_groups * layer_.source_channels, slabs.most_panels() * panels_.most_columns());
      const Index floats = tiling_.points() * block * channels;
      if (floats > kMostFloats && block > std::max(kEnoughTiles, tiling_.per_image())) break;
      const double fill = static_cast<double>(floats) / real(layer_.caches.level2_floats);
      const double misses = std::clamp(fill - 0.3, 0.0, 1.0) * 48 / static_cast<double>(channels + 96);
      const double time = slabs.time() * (static_cast<double>(block) * (1 + misses) + filter_cost);
      if (best == 0 || time < least) std::tie(best, least) = std::pair(block, time);
    }
    return best;
  }

  // Calls `transform` on each row of an area's tiles. `pixels` starts at the first pixel that exists.
  void transform_rows(void (*transform)(const TileRow&), const Area& area, Patch pixels, float* points,
                      Index channels) const {
    const Range rows = area.rows.inside;
    for (Index i = 0; i < area.tile_rows; ++i) {
      const Index top = i * tiling_.size;
      const Range inside{std::max(rows.begin, top), rows.end};
      transform({.pixels = pixels.at(inside.size() > 0 ? inside.begin - rows.begin : 0, 0),
                 .rows = {inside.begin - top, inside.end - top},
                 .columns = area.columns.inside,
                 .tiles = area.tile_columns,
                 .vectors = ceil_div(channels, lanes_),
                 .points = points + (area.first_tile + i * area.tile_columns) * pitch_,
                 .point_step = point_step_,
                 .tile_step = pitch_});
    }
  }

  void to_points(const Area& area, Span channels, float* points, float* staged) const {
    const Index in_place = call_.source.is_native() ? channels.count / lanes_ * lanes_ : 0;
    if (in_place > 0) {
      transform_rows(transforms_.to_points, area, call_.source.patch(area.box(channels)), points, in_place);
    }
    const Patch pixels{staged, area.columns.span.count * kStagedChannels, kStagedChannels};
    for (Index c = in_place; c < channels.count; c += kStagedChannels) {
      const Index count = std::min(channels.count - c, kStagedChannels);
      // Unused lanes are cleared, since a subnormal left there by an earlier call would be slow.
      if (count % lanes_ != 0) std::fill_n(staged, area.rows.span.count * pixels.row, 0.0F);
      layer_.kernels.load(call_.source, area.box({channels.first + c, count}), pixels);
      transform_rows(transforms_.to_points, area, pixels, points + c, count);
    }
  }

  void from_points(const Area& area, Span channels, float* points, float* staged) const {
    const Index in_place = call_.epilogue.is_bypassed() ? channels.count / lanes_ * lanes_ : 0;
    if (in_place > 0) {
      transform_rows(transforms_.from_points, area, call_.epilogue.target.patch(area.box(channels)), points,
                     in_place);
    }
    const Patch pixels{staged, area.columns.span.count * kStagedChannels, kStagedChannels};
    for (Index c = in_place; c < channels.count; c += kStagedChannels) {
      const Index count = std::min(channels.count - c, kStagedChannels);
      transform_rows(transforms_.from_points, area, pixels, points + c, count);
      layer_.kernels.finish(call_.epilogue, area.box({channels.first + c, count}), pixels);
    }
  }

  // The targets of a slab, in runs that also lie side by side among the points: `visit(channels, offset)`.
  template <class Visit>
  void for_each_run(Range own, const Visit& visit) const {
    const Index step =
        layer_.groups_start_on_vectors() ? own.size() : std::min(own.size(), panels_.per_group());
    for (Index i = own.begin; i < own.end; i += step) {
      visit(layer_.targets_of(panels_, {i, i + step}),
            (panels_[i].first_vector - panels_[own.begin].first_vector) * lanes_);
    }
  }

  // While the points are multiplied, what the epilogue and the next task will read arrives.
  void queue_prefetches(Index task, Prefetcher& prefetcher) const {
    if (call_.epilogue.add || call_.epilogue.gate) {
      const Span channels = layer_.targets_of(panels_, slabs_.panels(task % slabs_.size()));
      tiling_.for_each_area(block_of(task), Side::targets, [&](const Area& area) {
        prefetch_box(call_.epilogue, area.box(channels), prefetcher);
      });
    }
    if (task + 1 == tasks()) return;
    const Span channels = layer_.sources_of(slabs_.groups((task + 1) % slabs_.size()));
    tiling_.for_each_area(block_of(task + 1), Side::sources, [&](const Area& area) {
      prefetch_box(call_.source, area.box(channels), prefetcher);
    });
  }

  // The sums of each point overwrite the sources of the point before, which halves the memory in use.
  void multiply(Index task, float* sums) const {
    const Range own = slabs_.panels(task % slabs_.size());
    const Index tiles = block_of(task).size();
    const Index depth = layer_.source_channels;
    Prefetcher prefetcher;
    queue_prefetches(task, prefetcher);
    prefetcher.spread_over(tiling_.points() * own.size() * depth * tiles /
                           layer_.tile.rows(panels_[own.begin].vectors));
    for (Index point = 0; point < tiling_.points(); ++point, sums += point_step_) {
      matmul::multiply({.tile = layer_.tile,
                        .sizes = sizes_,
                        .chunks = chunks_,
                        .left = {sums + point_step_, offsets_.data()},
                        .left_group_step = depth,
                        .right = {call_.packed + point * panels_.all_columns() * depth, panels_, depth},
                        .panels = own,
                        .sums = {sums, offsets_.data()},
                        .sums_are_padded = true,
                        .prefetch = {.queue = &prefetcher}},
                       tiles);
    }
  }

  void compute(Index task, std::byte* scratch) const {
    float* const points = points_.in(scratch);
    float* const staged = pixels_.in(scratch);
    const Index slab = task % slabs_.size();
    tiling_.for_each_area(block_of(task), Side::sources, [&](const Area& area) {
      to_points(area, layer_.sources_of(slabs_.groups(slab)), points + point_step_, staged);
    });
    multiply(task, points);
    tiling_.for_each_area(block_of(task), Side::targets, [&](const Area& area) {
      for_each_run(slabs_.panels(slab), [&](Span channels, Index offset) {
        from_points(area, channels, points + offset, staged);
      });
    });
  }

  const Layer& layer_;
  const Panels& panels_;
  const Tiling& tiling_;
  const Call& call_;
  WinogradKernels transforms_;
  Index lanes_;
  Index tiles_;
  matmul::BlockSizes sizes_;
  matmul::Chunks chunks_;
  Index block_;  // Tiles in a block.
  Slabs slabs_;
  Index pitch_;  // From a tile to the next, within a point.
  Index point_step_;
  std::vector<Index> offsets_;

  ScratchMap scratch_;
  Slot<float> points_;
  Slot<float> pixels_;
};

class Winograd final : public Algorithm {
 public:
  Winograd(const Layer& layer, Index tile_size)
      : layer_(layer), panels_(layer.dense_panels()), tiling_(layer, tile_size) {}

  [[nodiscard]] Work work() const override {
    const double points = real(layer_.batch * tiling_.per_image()) * real(tiling_.points());
    // A group has few panels to share the setting up of a tile.
    const Index setup = layer_.groups > 1 ? 2 * kTileSetupSteps : kTileSetupSteps;
    const Index vectors =
        ceil_div(layer_.groups * layer_.source_channels, layer_.kernels.lanes) + panels_.vectors();
    Work work = tile_work(panels_, points * real(layer_.source_channels + setup));
    work.moves = points * real(vectors) * kTransformMoves;
    // Each row of so large a filter serves few tiles, so prefetching hides only a quarter of the wait.
    work.awaited_floats = real(packed_floats()) * 0.75;
    return work;
  }
  [[nodiscard]] Index packed_floats() const override { return tiling_.points() * point_floats(); }
  [[nodiscard]] std::string packing_order() const override { return concat("winograd ", tiling_.size); }
  [[nodiscard]] bool rounds_by_place() const override { return true; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override {
    return concat("winograd F(", tiling_.size, "x", tiling_.size, ", 3x3), ", tiling_.per_image(),
                  " tiles per image");
  }

  // As [point][panel][depth][channel].
  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Index lanes = layer_.kernels.lanes;
    const auto transform = winograd_kernels(layer_.kernels.isa, tiling_.size).filter_to_points;
    const bool flipped = layer_.direction == Direction::backward;
    filter.for_each_piece(panels_, team, [&](const Panel& panel, Range depth, const float* taps) {
      const Index vectors = depth.size() * panel.vectors;
      transform(taps + (flipped ? 8 * vectors * lanes : 0), (flipped ? -vectors : vectors) * lanes,
                packed + matmul::packed_offset(panel, depth.begin, layer_.source_channels, lanes),
                point_floats(), vectors);
    });
  }

  void run(const Call& call) const override { WinogradTasks(layer_, panels_, tiling_, call).run(); }

 private:
  [[nodiscard]] Index point_floats() const { return panels_.all_columns() * layer_.source_channels; }

  const Layer& layer_;
  Panels panels_;
  Tiling tiling_;
};

}  // namespace

std::unique_ptr<Algorithm> make_winograd(const Layer& layer, Index tile_size) {
  const auto applies = [](const Axis& axis) {
    return axis.forward.taps == 3 && axis.forward.stride == 1 && !axis.phases.empty();
  };
  return applies(layer.rows) && applies(layer.columns) ? std::make_unique<Winograd>(layer, tile_size)
                                                       : nullptr;
}

}  // namespace retrograd::cpu::conv
