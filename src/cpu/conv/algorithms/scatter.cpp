// The backward pass from the side of dy: each of its pixels is multiplied into its whole window, with vectors
// along the taps and the channels together, and the windows are added into a ring of target rows. That fills
// the vectors where the target channels are few, as in a network's first layer or a Fourier transform. And it
// multiplies no padding, which is most of the direct algorithm's work where a filter nearly covers its input.
#include <algorithm>
#include <vector>

#include "core/text.h"
#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/matmul/multiply.h"

namespace retrograd::cpu::conv {
namespace {

Index window_of(const ConvAxis& axis) { return (axis.taps - 1) * axis.dilation + 1; }

// The target under the first tap of source `i`.
Index corner_of(const ConvAxis& axis, Index i) { return i * axis.stride - axis.pad_before; }

// The sources whose windows meet `targets`.
Range reaching(const ConvAxis& axis, Range targets) {
  return steps_within({targets.begin - window_of(axis) + 1, targets.end}, -axis.pad_before, axis.stride,
                      axis.output);
}

// The sources that two neighbouring blocks both multiply.
Index shared_sources(const ConvAxis& axis) { return (window_of(axis) - 1) / axis.stride; }

// The cuts that the order of the sums depends on. Nothing but the layer may decide them.
struct Scheme {
  explicit Scheme(const Layer& layer)
      : slab(layer.target_channels <= 64 ? layer.target_channels
                                         : even_piece(layer.target_channels, 32, layer.kernels.lanes)),
        slabs(ceil_div(layer.target_channels, slab)),
        window_floats(layer.taps() * slab),
        panels(layer.groups * slabs, window_floats, layer.tile),
        part_panels(even_piece(panels.per_group(), kPartFloats / panels.most_columns())),
        pitch(std::min(part_panels * panels.most_columns(), round_up(window_floats, layer.kernels.lanes))),
        sizes(layer.tile, {layer.source_channels, window_floats}, layer.caches),
        chunks(layer.source_channels, sizes.chunk_depth),
        pixels(window_floats * layer.source_channels > kLargeFilter
                   ? 144
                   : std::clamp<Index>(9216 / pitch, 48, 384)) {
    const ConvAxis& axis = layer.columns.forward;
    const Index sources = std::max({512 / axis.stride, Index{96}, 8 * shared_sources(axis)});
    columns = std::min(even_piece(axis.input, sources * axis.stride, axis.stride), axis.input);
    across = ceil_div(axis.input, columns);
    most_sources = std::min(ceil_div(columns + window_of(axis) - 1, axis.stride), axis.output);
  }

  // The products of one part stay in the first-level cache, unless a large filter needs more pixels to pay
  // for its way from memory.
  static constexpr Index kPartFloats = 256;
  static constexpr Index kLargeFilter = 1 << 16;

  Index slab;   // A task's target channels.
  Index slabs;  // In a group.
  Index window_floats;
  Panels panels;      // Of [tap][channel], with a group of them for each slab.
  Index part_panels;  // A part of the window is multiplied and added before the next.
  Index pitch;        // Of a pixel's products.
  matmul::BlockSizes sizes;
  matmul::Chunks chunks;
  Index pixels;   // The most in a product.
  Index columns;  // Of a block.
  Index across;
  Index most_sources;  // In a row of a block.
};

class ScatterTasks {
 public:
  ScatterTasks(const Layer& layer, const Scheme& scheme, const Call& call)
      : layer_(layer),
        rows_(layer.rows.forward),
        columns_(layer.columns.forward),
        scheme_(scheme),
        call_(call),
        rows_at_once_(std::clamp<Index>(scheme.pixels / scheme.most_sources, 1, rows_.output)),
        margin_(overhang(columns_.pad_before)),
        ring_row_((margin_ + scheme.columns + overhang(beyond_last_column())) * scheme.slab),
        ring_rows_(std::min((rows_at_once_ - 1) * rows_.stride + window_of(rows_), rows_.input)),
        images_(choose_images()),
        bands_(choose_bands()) {
    const Index pixels = std::min(images_ * rows_at_once_ * scheme.most_sources, scheme.pixels);
    for (Index i = 0; i < pixels; ++i) product_offsets_.push_back(i * scheme.pitch);
    source_offsets_ = scratch_.add<Index>(pixels);
    sources_ =
        scratch_.add<float>(call.source.is_native() ? 0 : pixels * spread_pitch(layer.source_channels));
    products_ = scratch_.add<float>(pixels * scheme.pitch + kSlack);
    ring_ = scratch_.add<float>(images_ * ring_rows_ * ring_row_ + kSlack);
  }

  void run() const {
    scratch_.run(call_.team, tasks(images_) * bands_,
                 [this](Index task, std::byte* scratch) { compute(task, scratch); });
  }

 private:
  struct Task {
    Block block;
    Index slab;  // Counted across the groups.
    Span sources;
    Span targets;
    std::byte* scratch;
  };

  // How far windows reach beyond a block, if they reach `at_border` beyond the image.
  [[nodiscard]] Index overhang(Index at_border) const {
    const Index most = window_of(columns_) - 1;
    return scheme_.across > 1 ? most : std::clamp<Index>(at_border, 0, most);
  }
  [[nodiscard]] Index beyond_last_column() const {
    return corner_of(columns_, columns_.output - 1) + window_of(columns_) - columns_.input;
  }

  // In each band of rows.
  [[nodiscard]] Index tasks(Index images) const {
    return ceil_div(call_.batch, images) * scheme_.across * layer_.groups * scheme_.slabs;
  }

  // Small images share a product.
  [[nodiscard]] Index choose_images() const {
    const Index most = std::min(scheme_.pixels / (rows_.output * scheme_.most_sources),
                                layer_.caches.scratch_floats() / (ring_rows_ * ring_row_));
    Index images = even_piece(call_.batch, most);
    while (images > 1 && !call_.team.is_even(tasks(images))) images = even_piece(call_.batch, images - 1);
    return images;
  }

  // Each band repeats the sources that it shares with the one above.
  [[nodiscard]] Index choose_bands() const {
    const Index threads = call_.team.size();
    const Index steps = ceil_div(rows_.input, rows_.stride);
    const auto time = [&](Index bands) {
      return ceil_div(tasks(images_) * bands, threads) *
             std::min(ceil_div(steps, bands) + shared_sources(rows_), rows_.output);
    };
    Index best = 1;
    for (Index bands = 2; bands <= std::min(threads, steps); ++bands) {
      if (time(bands) < time(best)) best = bands;
    }
    return best;
  }

  [[nodiscard]] Task task_of(Index number, std::byte* scratch) const {
    const auto next = [&number](Index count) { return std::exchange(number, number / count) % count; };
    const Range steps = share(next(bands_), bands_, ceil_div(rows_.input, rows_.stride));
    const Range columns = piece(next(scheme_.across), scheme_.columns, columns_.input);
    const Range images = piece(next(ceil_div(call_.batch, images_)), images_, call_.batch);
    const Index group = number / scheme_.slabs;
    const Range channels = piece(number % scheme_.slabs, scheme_.slab, layer_.target_channels);
    return {{images, {steps.begin * rows_.stride, std::min(steps.end * rows_.stride, rows_.input)}, columns},
            number,
            layer_.sources_of({group, group + 1}),
            {group * layer_.target_channels + channels.begin, channels.size()},
            scratch};
  }

  // Lists where the pixels of `sources` lie, counted from the result.
  [[nodiscard]] const float* stage(const Task& task, const Block& sources) const {
    const bool in_place = call_.source.is_native();
    const Index pitch = spread_pitch(layer_.source_channels);
    const Patch first = in_place ? call_.source.patch(sources.box(sources.images.begin, task.sources))
                                 : Patch{sources_.in(task.scratch), sources.columns.size() * pitch, pitch};
    const Index image_step = in_place ? call_.source.image / kFloatBytes : sources.rows.size() * first.row;
    Index* offset = source_offsets_.in(task.scratch);
    for (Index n = 0; n < sources.images.size(); ++n) {
      if (!in_place) {
        layer_.kernels.load(call_.source, sources.box(sources.images.begin + n, task.sources),
                            first.at(n * sources.rows.size(), 0));
      }
      for (Index y = 0; y < sources.rows.size(); ++y) {
        for (Index x = 0; x < sources.columns.size(); ++x)
          *offset++ = n * image_step + y * first.row + x * first.column;
      }
    }
    return first.data;
  }

  // The ring's place for target (y, x) of the task's image `n`.
  [[nodiscard]] float* ring_at(const Task& task, Index n, Index y, Index x) const {
    return ring_.in(task.scratch) + (n * ring_rows_ + (y - task.block.rows.begin) % ring_rows_) * ring_row_ +
           (margin_ + x - task.block.columns.begin) * scheme_.slab;
  }

  // Adds the floats `part` of each window. Taps go from the last to the first, here and among the parts, so
  // that a target takes its source rows from the top down, however many of them share a product.
  void add_windows(const Task& task, const Block& sources, Range part) const {
    // Without dilation, a row of taps is one run.
    const Index run_taps = columns_.dilation == 1 ? columns_.taps : 1;
    const Index run_floats = run_taps * scheme_.slab;
    for (Index run = (part.end - 1) / run_floats; run >= part.begin / run_floats; --run) {
      const Index start = run * run_floats;
      const Range floats{std::max(start, part.begin), std::min(start + run_floats, part.end)};
      const Index top =
          corner_of(rows_, sources.rows.begin) + run * run_taps / columns_.taps * rows_.dilation;
      const Index left =
          corner_of(columns_, sources.columns.begin) + run * run_taps % columns_.taps * columns_.dilation;
      const Range inside = steps_within(task.block.rows, top, rows_.stride, sources.rows.size());
      for (Index n = 0; n < sources.images.size(); ++n) {
        for (Index i = inside.begin; i < inside.end; ++i) {
          const Index pixel = (n * sources.rows.size() + i) * sources.columns.size();
          layer_.kernels.add_runs(
              products_.in(task.scratch) + pixel * scheme_.pitch + (floats.begin - part.begin), scheme_.pitch,
              ring_at(task, n, top + i * rows_.stride, left) + (floats.begin - start),
              columns_.stride * scheme_.slab, sources.columns.size(), floats.size());
        }
      }
    }
  }

  void scatter(const Task& task, const Block& sources, Prefetcher& prefetcher) const {
    const Panels& panels = scheme_.panels;
    const float* const staged = stage(task, sources);
    const Index first = task.slab * panels.per_group();
    for (Index i = ceil_div(panels.per_group(), scheme_.part_panels); i-- > 0;) {
      const Range within = piece(i, scheme_.part_panels, panels.per_group());
      const Range part{first + within.begin, first + within.end};
      matmul::multiply({.tile = layer_.tile,
                        .sizes = scheme_.sizes,
                        .chunks = scheme_.chunks,
                        .left = {staged, source_offsets_.in(task.scratch)},
                        .right = {call_.packed, panels, layer_.source_channels},
                        .panels = part,
                        .sums = {products_.in(task.scratch), product_offsets_.data()},
                        .sums_are_padded = true,
                        .prefetch = {.queue = &prefetcher}},
                       sources.pixels());
      add_windows(task, sources, {panels[part.begin].columns.begin, panels[part.end - 1].columns.end});
    }
  }

  // Hands `rows` to the epilogue, and clears their places for the rows to come.
  void finish(const Task& task, Range rows) const {
    Block done = task.block;
    for (Index y = rows.begin; y < rows.end; y = done.rows.end) {
      done.rows = {y, std::min(rows.end, y + ring_rows_ - (y - task.block.rows.begin) % ring_rows_)};
      for (Index n = 0; n < done.images.size(); ++n) {
        float* const sums = ring_at(task, n, y, done.columns.begin);
        layer_.kernels.finish(call_.epilogue, done.box(done.images.begin + n, task.targets),
                              {sums, ring_row_, scheme_.slab});
        if (y + ring_rows_ < task.block.rows.end)
          std::fill_n(sums - margin_ * scheme_.slab, done.rows.size() * ring_row_, 0.0F);
      }
    }
  }

  void compute(Index number, std::byte* scratch) const {
    const Task task = task_of(number, scratch);
    const Range ys = reaching(rows_, task.block.rows);
    const Range xs = reaching(columns_, task.block.columns);
    const Index columns_at_once = even_piece(xs.size(), scheme_.pixels);
    const Index across = ceil_div(xs.size(), columns_at_once);
    const auto sources_of = [&](Index step) {
      const Range down = piece(step / across, rows_at_once_, ys.size());
      const Range along = piece(step % across, columns_at_once, xs.size());
      return Block{task.block.images,
                   {ys.begin + down.begin, ys.begin + down.end},
                   {xs.begin + along.begin, xs.begin + along.end}};
    };
    std::fill_n(ring_.in(scratch), task.block.images.size() * ring_rows_ * ring_row_ + kSlack, 0.0F);
    Index finished = task.block.rows.begin;
    for (Index step = 0; step < ceil_div(ys.size(), rows_at_once_) * across; ++step) {
      const Block sources = sources_of(step);
      const Index reached = std::max(finished, corner_of(rows_, sources.rows.begin));
      finish(task, {std::exchange(finished, reached), reached});
      Prefetcher prefetcher;
      prefetch_box(call_.source, sources_of(step + 1).box(task.block.images.begin, task.sources), prefetcher);
      prefetcher.spread_over(scheme_.panels.per_group() * layer_.source_channels * sources.pixels() / 8);
      scatter(task, sources, prefetcher);
    }
    finish(task, {finished, task.block.rows.end});
  }

  const Layer& layer_;
  const ConvAxis& rows_;
  const ConvAxis& columns_;
  const Scheme& scheme_;
  const Call& call_;
  Index rows_at_once_;  // Of sources.
  Index margin_;        // Pixels before the block's first, in each row of the ring.
  Index ring_row_;
  Index ring_rows_;  // For each image.
  Index images_;     // In a block.
  Index bands_;
  std::vector<Index> product_offsets_;

  ScratchMap scratch_;
  Slot<Index> source_offsets_;
  Slot<float> sources_;
  Slot<float> products_;
  Slot<float> ring_;
};

class Scatter final : public Algorithm {
 public:
  explicit Scatter(const Layer& layer) : layer_(layer), scheme_(layer) {}

  [[nodiscard]] Work work() const override {
    const ConvAxis& columns = layer_.columns.forward;
    const Index lanes = layer_.kernels.lanes;
    const Index slabs = layer_.groups * scheme_.slabs;
    const double sources = real(layer_.batch * layer_.rows.source) *
                           real(columns.output + (scheme_.across - 1) * shared_sources(columns));
    const double targets = real(layer_.batch) * real(layer_.rows.target * columns.input);
    // A window is added in runs. One call adds the same run of a row of windows.
    const Index runs = columns.dilation == 1 ? layer_.rows.forward.taps : layer_.taps();
    const double per_run =
        2 + 2.5 * real(ceil_div(scheme_.window_floats / runs, lanes)) + 40 / real(scheme_.most_sources);
    // A slab that is not all of a pixel is finished pixel by pixel.
    const double vectors =
        slabs > 1 ? real(slabs * ceil_div(scheme_.slab, lanes)) : real(scheme_.slab) / real(lanes);
    Work work = tile_work(scheme_.panels, sources * real(layer_.source_channels + kTileSetupSteps));
    work.moves = sources * real(slabs * runs) * per_run + targets * 5 * vectors;
    work.streamed_floats = real(packed_floats());
    return work;
  }
  [[nodiscard]] Index packed_floats() const override {
    return scheme_.panels.all_columns() * layer_.source_channels;
  }
  [[nodiscard]] std::string packing_order() const override { return "scatter"; }
  [[nodiscard]] bool finishes_whole_vectors() const override { return layer_.groups_start_on_vectors(); }
  [[nodiscard]] std::string describe() const override {
    return concat("direct, ", ceil_div(scheme_.window_floats, layer_.kernels.lanes),
                  " vectors over taps and channels");
  }

  // As [panel][depth][tap and channel].
  void pack(const Filter& filter, float* packed, const Team& team) const override {
    const Panels& panels = scheme_.panels;
    const Index lanes = layer_.kernels.lanes;
    const Index row = round_up(scheme_.window_floats, lanes);
    const Index rows = std::min(std::max<Index>(8192 / row, 4), layer_.source_channels);
    const Index slabs = layer_.groups * scheme_.slabs;
    const Index tasks = slabs * ceil_div(layer_.source_channels, rows);
    team.run(tasks, rows * row * kFloatBytes, [&](Index task, std::byte* scratch) {
      const Index slab = task % slabs;
      const Range depth = piece(task / slabs, rows, layer_.source_channels);
      const Range channels = piece(slab % scheme_.slabs, scheme_.slab, layer_.target_channels);
      const Patch windows{reinterpret_cast<float*>(scratch), row, scheme_.slab};
      const Index filled = channels.size() == scheme_.slab ? scheme_.window_floats : 0;
      for (Index k = 0; k < depth.size(); ++k)
        std::fill(windows.at(k, 0, filled).data, windows.at(k + 1, 0).data, 0.0F);
      filter.load_windows(slab / scheme_.slabs, depth, channels, windows);
      for (Index i = 0; i < panels.per_group(); ++i) {
        const Panel& panel = panels[slab * panels.per_group() + i];
        const Index floats = panel.vectors * lanes;
        layer_.kernels.load(
            Tensor(Patch{windows.data + panel.columns.begin, 0, row}),
            {0, {0, 1}, {0, depth.size()}, {0, floats}},
            {packed + matmul::packed_offset(panel, depth.begin, layer_.source_channels, lanes), 0, floats});
      }
    });
  }

  void run(const Call& call) const override { ScatterTasks(layer_, scheme_, call).run(); }

 private:
  const Layer& layer_;
  Scheme scheme_;
};

}  // namespace

std::unique_ptr<Algorithm> make_scatter(const Layer& layer) {
  // The ring would be mostly gaps, and could be of any size.
  const auto applies = [](const Axis& axis) {
    const Index span = std::max(window_of(axis.forward), axis.forward.stride);
    return !axis.phases.empty() && span <= std::max<Index>(64, 4 * axis.forward.taps);
  };
  const bool fits = layer.direction == Direction::backward && applies(layer.rows) && applies(layer.columns);
  return fits ? std::make_unique<Scatter>(layer) : nullptr;
}

}  // namespace retrograd::cpu::conv
