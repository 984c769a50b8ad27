// Cutting a call into tasks that fit a core's cache and keep a team busy.
#pragma once

#include "core/scratch_map.h"
#include "cpu/conv/layer.h"
#include "cpu/prefetcher.h"

namespace retrograd::cpu::conv {

// A pitch for pixels of `channels` floats that keeps neighbours out of each other's cache sets.
constexpr Index spread_pitch(Index channels) { return channels % 128 == 0 ? channels + 16 : channels; }

// A box of targets, without their channels.
struct Block {
  [[nodiscard]] Box box(Index image, Span channels) const {
    return {image, {rows.begin, rows.size()}, {columns.begin, columns.size()}, channels};
  }
  [[nodiscard]] Index pixels() const { return images.size() * rows.size() * columns.size(); }
  // The existing sources that it reads.
  [[nodiscard]] Block sources(const Geometry& geometry) const {
    return {images, geometry.rows.sources_of(rows), geometry.columns.sources_of(columns)};
  }

  Range images;
  Range rows;
  Range columns;
};

// Equal blocks of at most about `pixels`: whole images if they fit, else whole rows if `least_rows` do.
class Blocks {
 public:
  Blocks(const Geometry& geometry, Index batch, Index pixels, Index least_rows, Index row_multiple = 1);

  [[nodiscard]] Index size() const { return ceil_div(all_.images.end, images) * down_ * across_; }
  Block operator[](Index i) const {
    return {piece(i / (down_ * across_), images, all_.images.end),
            piece(i / across_ % down_, rows, all_.rows.end), piece(i % across_, columns, all_.columns.end)};
  }

  // The size of a full block.
  Index images = 1;
  Index rows;
  Index columns;

 private:
  Block all_;
  Index down_;
  Index across_;
};

// Runs of panels that share their sources: some whole groups, or a part of one.
class Slabs {
 public:
  // There will be a task for each slab in each of `blocks`. Starting one costs as much as `overhead` vectors.
  Slabs(const Layer& layer, const Panels& panels, Index blocks, int threads, double overhead);

  [[nodiscard]] Index size() const { return ceil_div(groups_, most_groups) * parts_; }
  [[nodiscard]] Range groups(Index slab) const { return piece(slab / parts_, most_groups, groups_); }
  [[nodiscard]] Range panels(Index slab) const;
  // How long the busiest thread works, in vectors of a block.
  [[nodiscard]] double time() const { return time_; }
  [[nodiscard]] Index most_panels() const { return most_groups * ceil_div(per_group_, parts_); }

  Index most_groups;

 private:
  Index groups_;
  Index per_group_;
  Index parts_ = 1;
  double time_;
};

// Queues a box of a tensor, which may be absent.
void prefetch_box(const Tensor& tensor, const Box& box, Prefetcher& prefetcher);
// Queues what an epilogue reads. Not its target: a core that sees whole lines written need not fetch them.
inline void prefetch_box(const Epilogue& epilogue, const Box& box, Prefetcher& prefetcher) {
  prefetch_box(epilogue.add, box, prefetcher);
  prefetch_box(epilogue.gate, box, prefetcher);
}

}  // namespace retrograd::cpu::conv
