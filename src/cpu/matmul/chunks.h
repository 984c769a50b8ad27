// The depth of a product: where its terms lie in a row of the left operand, and the chunks in which they are
// summed.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/range.h"
#include "cpu/matmul/tile.h"

namespace retrograd::cpu::matmul {

// Terms that a tile sums from zero, in its registers.
struct Chunk {
  Range segments;
  Range depth;  // Its rows in a panel.
};

// One or more sums, which take the rows of the right operand one after the other. A plain product has one. A
// strided convolution has one for each phase.
class Chunks {
 public:
  Chunks() = default;
  // One sum over `depth` neighbouring values.
  Chunks(Index depth, Index chunk_depth) { add_sum(std::array{Segment{0, depth}}, chunk_depth); }

  // Cuts a sum every `chunk_depth` terms, and returns the numbers of its chunks.
  Range add_sum(std::span<const Segment> terms, Index chunk_depth) {
    const Index first = size();
    for (auto [offset, depth] : terms) {
      while (depth > 0) {
        if (size() == first || chunks_.back().depth.size() == chunk_depth) start_chunk();
        Chunk& chunk = chunks_.back();
        const Index taken = std::min(depth, chunk_depth - chunk.depth.size());
        segments_.push_back({offset, taken});
        ++chunk.segments.end;
        chunk.depth.end += taken;
        offset += taken;
        depth -= taken;
      }
    }
    return {first, size()};
  }

  [[nodiscard]] Index size() const { return std::ssize(chunks_); }
  const Chunk& operator[](Index i) const { return chunks_[i]; }
  [[nodiscard]] std::span<const Segment> segments_of(const Chunk& chunk) const {
    return std::span(segments_).subspan(chunk.segments.begin, chunk.segments.size());
  }
  // Whether all of the depth is one run of neighbouring values.
  [[nodiscard]] bool is_one_segment() const { return segments_.size() == 1; }

 private:
  void start_chunk() {
    const Index row = chunks_.empty() ? 0 : chunks_.back().depth.end;
    chunks_.push_back({{std::ssize(segments_), std::ssize(segments_)}, {row, row}});
  }

  std::vector<Segment> segments_;
  std::vector<Chunk> chunks_;
};

}  // namespace retrograd::cpu::matmul
