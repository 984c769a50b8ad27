// Uninitialized memory that starts on a cache line.
#pragma once

#include <cstddef>
#include <memory>
#include <new>

#include "core/index.h"

namespace retrograd {

inline constexpr Index kCacheLine = 64;

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(Index size) : data_(allocate(size)), size_(size) {}

  [[nodiscard]] T* data() const { return data_.get(); }
  [[nodiscard]] Index size() const { return data_ ? size_ : 0; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};

  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };

  static T* allocate(Index size) {
    if (size < 0 || size > kMaxElements) throw std::bad_alloc();
    return static_cast<T*>(::operator new(static_cast<std::size_t>(size) * sizeof(T), kAlignment));
  }

  std::unique_ptr<T, Free> data_;
  Index size_ = 0;
};

}  // namespace retrograd
