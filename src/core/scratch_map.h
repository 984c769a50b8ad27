// The arrays that a worker keeps in its scratch. Under AddressSanitizer each is followed by a poisoned gap,
// so that a kernel which runs from one array into the next is seen.
#pragma once

#include <cstddef>
#include <vector>

#include "core/parallel.h"
#include "core/scratch.h"

#if RETROGRAD_CHECKS_ADDRESSES
#include <sanitizer/asan_interface.h>
#endif

namespace retrograd {

// An array in a worker's scratch.
template <class T>
struct Slot {
  [[nodiscard]] T* in(std::byte* scratch) const { return reinterpret_cast<T*>(scratch + offset); }

  Index offset = 0;
};

class ScratchMap {
 public:
  // The array starts on a cache line.
  template <class T>
  Slot<T> add(Index count) {
    const Slot<T> slot{bytes_};
    const Index end = bytes_ + count * Index{sizeof(T)};
    bytes_ = round_up(end + kGapBytes, kCacheLine);
    if (kGapBytes > 0) gaps_.push_back({end, static_cast<std::size_t>(bytes_ - end)});
    return slot;
  }

  [[nodiscard]] Index bytes() const { return bytes_; }

  // As Team::run, with scratch for these arrays.
  template <class Task>
  void run(const Team& team, Index tasks, const Task& task) const {
    team.run(tasks, bytes_, [&](Index i, std::byte* scratch) {
#if RETROGRAD_CHECKS_ADDRESSES
      for (const Gap& gap : gaps_) __asan_poison_memory_region(scratch + gap.offset, gap.bytes);
      task(i, scratch);
      for (const Gap& gap : gaps_) __asan_unpoison_memory_region(scratch + gap.offset, gap.bytes);
#else
      task(i, scratch);
#endif
    });
  }

 private:
  static constexpr Index kGapBytes = RETROGRAD_CHECKS_ADDRESSES ? 4 * kCacheLine : 0;

  struct Gap {
    Index offset;
    std::size_t bytes;
  };

  Index bytes_ = 0;
  std::vector<Gap> gaps_;
};

}  // namespace retrograd
