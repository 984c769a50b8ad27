// Memory that will be needed soon. A kernel requests a few lines of it between its multiplications, so that
// the transfer hides behind them; a burst of requests would stall on the core's few miss buffers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/buffer.h"
#include "cpu/conv/epilogue.h"

namespace retrograd::cpu::conv {

// Into the second-level cache. An address need not be valid. Without the empty statement, GCC finds that a
// caller has no effect, and drops the call.
[[gnu::always_inline]] inline void request_line(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
  asm volatile("");
}

class Lookahead {
 public:
  // About how many steps will empty the queue.
  [[nodiscard]] Index steps() const {
    Index sum = 0;
    for (std::size_t i = head_; i < tail_; ++i) {
      sum += runs_[i].count * ceil_div(runs_[i].bytes, kLinesPerStep * kCacheLine);
    }
    return sum;
  }

  // `count` runs of `bytes`, `stride` apart. What the queue has no room for is left to the hardware.
  void push(const void* first, Index bytes, Index count = 1, Index stride = 0) {
    if (head_ == tail_) head_ = tail_ = 0;
    if (tail_ == runs_.size() || bytes <= 0 || count <= 0) return;
    if (stride == bytes) {
      bytes *= count;
      count = 1;
    }
    runs_[tail_++] = {reinterpret_cast<std::uintptr_t>(first), bytes, count, stride};
  }

  void push(const Tensor& tensor, const Box& box) {
    if (!tensor || box.rows.count <= 0 || box.columns.count <= 0) return;
    const Tensor part = tensor.part(box);
    const bool whole_rows = part.row == box.columns.count * part.column;
    const Index pixels = box.columns.count * (whole_rows ? box.rows.count : 1);
    const Index element = element_size(part.dtype);
    for (Index y = 0; y < (whole_rows ? 1 : box.rows.count) && tail_ < runs_.size(); ++y) {
      if (part.is_channels_last()) {
        push(part.at(0, y, 0, 0), box.channels.count * element, pixels, part.column);
      } else if (part.column == element) {
        push(part.at(0, y, 0, 0), pixels * element, box.channels.count, part.channel);
      }
    }
  }

  // Not the target: a core that sees whole lines written need not fetch them at all.
  void push(const Epilogue& epilogue, const Box& box) {
    push(epilogue.add, box);
    push(epilogue.gate, box);
  }

  // Spreads what is queued evenly over `work`, in whatever unit the kernel counts.
  void pace(Index work) {
    interval_ = std::max<Index>(work / (steps() + 1), kLeastInterval);
    until_step_ = 0;
  }

  // Requests a few lines, and returns the work to do before the next step.
  [[gnu::always_inline]] Index step() {
    if (next_ >= end_) {
      if (head_ == tail_) return kMaxElements;
      Runs& runs = runs_[head_];
      next_ = runs.first & ~std::uintptr_t{kCacheLine - 1};
      end_ = runs.first + static_cast<std::uintptr_t>(runs.bytes);
      runs.first += static_cast<std::uintptr_t>(runs.stride);
      if (--runs.count == 0) ++head_;
    }
    const std::uintptr_t end = std::min(next_ + kLinesPerStep * kCacheLine, end_);
    for (; next_ < end; next_ += kCacheLine) request_line(next_);
    return interval_;
  }

  // For a kernel that does not count the work itself.
  [[gnu::always_inline]] void keep_pace(Index work) {
    for (until_step_ -= work; until_step_ < 0;) until_step_ += step();
  }

 private:
  static constexpr Index kLinesPerStep = 4;
  static constexpr Index kLeastInterval = 4;

  struct Runs {
    std::uintptr_t first;
    Index bytes;
    Index count;
    Index stride;
  };

  Index interval_ = kLeastInterval;
  Index until_step_ = 0;
  std::uintptr_t next_ = 0;
  std::uintptr_t end_ = 0;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
  std::array<Runs, 24> runs_;
};

}  // namespace retrograd::cpu::conv
