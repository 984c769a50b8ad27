// Address space, which takes memory only where it is touched.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <new>

#include "core/index.h"

namespace retrograd::test {

class Reservation {
 public:
  explicit Reservation(Index bytes)
      : bytes_(static_cast<std::size_t>(bytes)),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                   0)) {
    if (data_ == MAP_FAILED) throw std::bad_alloc();
  }
  ~Reservation() { munmap(data_, bytes_); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(data_); }

  // Quicker where all of it will be touched.
  void prefer_huge_pages() const { madvise(data_, bytes_, MADV_HUGEPAGE); }

 private:
  std::size_t bytes_;
  void* data_;
};

}  // namespace retrograd::test
