#include "cpu/resample/resample.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/scratch_map.h"
#include "cpu/resample/kernels.h"
#include "cpu/resample/plan.h"

namespace retrograd::cpu {
namespace {

constexpr Index kFloat = sizeof(float);
constexpr double kNanosecondsPerElement = 0.15;
// Within this, a float32 sum stays good to about five digits at worst.
constexpr Index kLongestSum = 4096;

bool is_packed(const Block& block, Extent extent) {
  return (extent.columns == 1 || block.column_stride == 1) &&
         (extent.rows <= 1 || block.row_stride == extent.columns);
}

struct Arrays {
  // A window may read two vectors beyond the buffer.
  explicit Arrays(const ResamplePlan& plan)
      : buffer(map.add<std::byte>(plan.batch() * plan.pitch() * kFloat + 2 * kCacheLine)),
        staging(map.add<std::byte>(plan.pitch() * kFloat)) {}

  ScratchMap map;
  Slot<std::byte> buffer;
  Slot<std::byte> staging;  // One row.
};

// Computes a batch of rows of one strip at a time, in one worker's scratch.
class Worker {
 public:
  Worker(const ResampleProblem& problem, const ResamplePlan& plan, const ResampleKernels& kernels,
         const Arrays& arrays, std::byte* scratch)
      : dy_(problem.dy),
        dx_(problem.dx),
        plan_(plan),
        kernels_(kernels),
        buffer_{arrays.buffer.in(scratch), plan.pitch()},
        staging_(arrays.staging.in(scratch)) {}

  // `slice` counts through the depths, and then the planes.
  void run(Index slice, const Strip& strip, Range rows) {
    strip_ = &strip;
    rows_ = rows;
    Index dx_offset = 0;
    for (std::size_t depth = 0; depth < plan_.depths().size(); ++depth) {
      const ResampleAxis& axis = plan_.depths()[depth];
      depth_taps_[depth] = axis.taps.of(slice % axis.size);
      dx_offset += slice % axis.size * axis.dx_stride;
      slice /= axis.size;
    }
    const Offsets plane = plan_.planes().locate(slice);
    started_ = false;
    if (strip.outputs.size() > 0) sum_depths(0, plane[ResamplePlan::kDy], 1);
    if (!started_) std::fill_n(buffer_.data, rows.size() * buffer_.stride * kFloat, std::byte{0});
    sum_line(dx_offset + plane[ResamplePlan::kDx] + rows.begin * plan_.rows().dx_stride);
  }

 private:
  // One row of the strip: its positions by its channels.
  [[nodiscard]] Block block_of(const ConstView& view, Index offset, Range positions,
                               Index ResampleAxis::*stride) const {
    const Index along = plan_.line().*stride;
    const Index across = plan_.channels().*stride;
    return {address_of(view, offset + positions.begin * along + strip_->channels.begin * across), along,
            across};
  }
  [[nodiscard]] Block dy_at(Index offset) const {
    return block_of(dy_, offset, strip_->outputs, &ResampleAxis::dy_stride);
  }
  [[nodiscard]] Block dx_at(Index offset) const {
    return block_of(dx_, offset, strip_->inputs, &ResampleAxis::dx_stride);
  }
  [[nodiscard]] std::byte* buffer_row(Index row) const {
    return buffer_.data + row * buffer_.stride * kFloat;
  }

  void sum_depths(std::size_t depth, Index offset, float weight) {
    if (depth == plan_.depths().size()) {
      sum_rows(offset, weight);
      started_ = true;
      return;
    }
    const TapRun& taps = depth_taps_[depth];
    for (Index tap = 0; tap < taps.count; ++tap) {
      sum_depths(depth + 1, offset + (taps.first + tap) * plan_.depths()[depth].dy_stride,
                 weight * taps.weights[tap]);
    }
  }

  // The first stage: from dy into the buffer.
  void sum_rows(Index offset, float weight) const {
    const ResampleAxis& axis = plan_.rows();
    const Extent extent{strip_->outputs.size(), strip_->channels.size()};
    const Index columns = extent.rows * extent.columns;
    if (const Block first = dy_at(offset); is_packed(first, extent)) {
      return kernels_.sum_rows_in({.from = {first.data, axis.dy_stride},
                                   .taps = axis.taps,
                                   .inputs = rows_,
                                   .to = buffer_,
                                   .columns = columns,
                                   .scale = weight,
                                   .accumulate = started_});
    }
    for (Index row = 0; row < rows_.size(); ++row) {
      if (!started_) std::fill_n(buffer_row(row), buffer_.stride * kFloat, std::byte{0});
      const TapRun taps = axis.taps.of(rows_.begin + row);
      for (Index tap = 0; tap < taps.count; ++tap) {
        copy_block(dy_at(offset + (taps.first + tap) * axis.dy_stride), {staging_, extent.columns, 1}, extent,
                   dy_.dtype());
        kernels_.sum_rows_in({.from = {staging_},
                              .inputs = {0, 1},
                              .to = {buffer_row(row)},
                              .columns = columns,
                              .scale = weight * taps.weights[tap],
                              .accumulate = true});
      }
    }
  }

  // The second stage: from the buffer into dx.
  void sum_line(Index offset) const {
    const Extent extent{strip_->inputs.size(), strip_->channels.size()};
    const Index columns = extent.rows * extent.columns;
    const Index row_stride = plan_.rows().dx_stride;
    const Block first = dx_at(offset);
    if (plan_.uses_windows() && is_packed(first, extent)) {
      return kernels_.sum_windows(buffer_, strip_->windows, {first.data, row_stride},
                                  {rows_.size(), columns});
    }
    const bool staged = plan_.uses_windows() || first.column_stride != 1;
    for (Index row = 0; row < rows_.size(); ++row) {
      const Block target = dx_at(offset + row * row_stride);
      const Rows to = staged ? Rows{staging_, extent.columns} : Rows{target.data, target.row_stride};
      if (plan_.uses_windows()) {
        kernels_.sum_windows({buffer_row(row)}, strip_->windows, to, {1, columns});
      } else {
        kernels_.sum_rows_out({.from = {buffer_row(row), extent.columns},
                               .first_output = strip_->outputs.begin,
                               .taps = plan_.line().taps,
                               .inputs = strip_->inputs,
                               .to = to,
                               .columns = extent.columns});
      }
      if (staged) copy_block(to.block(), target, extent, dx_.dtype());
    }
  }

  ConstView dy_;
  ConstView dx_;
  const ResamplePlan& plan_;
  const ResampleKernels& kernels_;
  Rows buffer_;
  std::byte* staging_;

  const Strip* strip_ = nullptr;
  Range rows_;
  std::array<TapRun, kMaxRank> depth_taps_{};
  // Whether the buffer holds a sum yet.
  bool started_ = false;
};

}  // namespace

bool has_short_sums(const ResampleProblem& problem) {
  Index product = 1;
  for (const ResampleTable& table : problem.tables) {
    const Index taps = most_taps(table);
    if (taps > kLongestSum) return false;
    product *= taps;
  }
  return product <= kLongestSum * kLongestSum;
}

void resample_grad(const ResampleProblem& problem, Executor* executor) {
  const ResampleKernels kernels = resample_kernels(active_isa(), problem.dx.dtype());
  const ResamplePlan plan(problem, kernels.lanes);
  const Arrays arrays(plan);
  Index slices = plan.planes().count();
  for (const ResampleAxis& depth : plan.depths()) slices *= depth.size;
  const Index batches = ceil_div(plan.rows().size, plan.batch());
  const Index elements = element_count(problem.dy.shape()) + element_count(problem.dx.shape());
  const Team team(executor, kNanosecondsPerElement * static_cast<double>(elements));

  for (Index first = 0; first < plan.line().size;) {
    const std::vector<Strip> strips = plan.strips_from(first);
    first = strips.back().inputs.end;
    // Batches follow one another down a strip, so the rows of dy that two of them share are still in cache.
    const Index units = slices * std::ssize(strips) * batches;
    const Index piece = ceil_div(units, Index{16} * team.size());
    arrays.map.run(team, ceil_div(units, piece), [&](Index task, std::byte* scratch) {
      Worker worker(problem, plan, kernels, arrays, scratch);
      for (Index unit = task * piece; unit < std::min(units, (task + 1) * piece); ++unit) {
        const Index row = unit % batches * plan.batch();
        worker.run(unit / batches / std::ssize(strips), strips[unit / batches % std::ssize(strips)],
                   {row, std::min(row + plan.batch(), plan.rows().size)});
      }
    });
  }
}

}  // namespace retrograd::cpu
