// Memory for the length of one call. Each thread keeps the blocks that it last used, because a fresh block
// costs a page fault every 4 KiB, which is more than a small layer's arithmetic.
#pragma once

#include <cstddef>

#include "core/buffer.h"

#if defined(__SANITIZE_ADDRESS__)
#define RETROGRAD_CHECKS_ADDRESSES true
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define RETROGRAD_CHECKS_ADDRESSES true
#endif
#endif
#ifndef RETROGRAD_CHECKS_ADDRESSES
#define RETROGRAD_CHECKS_ADDRESSES false
#endif

namespace retrograd {

class Scratch {
 public:
  // Starts on a cache line. Throws std::bad_alloc. The more `workers` share it, the more may be kept.
  explicit Scratch(Index bytes, int workers = 1);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T = std::byte>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(block_.data());
  }

 private:
  Buffer<std::byte> block_;
  bool is_kept_ = true;
};

}  // namespace retrograd
