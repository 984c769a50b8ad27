#include "heap.h"

#include <atomic>
#include <cstdlib>
#include <limits>
#include <new>
#include <thread>

namespace retrograd::test {
namespace {

constexpr Index kUnlimited = std::numeric_limits<Index>::max();

std::atomic<Index> allocations_left{kUnlimited};
std::atomic<Index> bytes_asked{0};

void* allocate(std::size_t bytes, std::size_t alignment) {
  bytes_asked += static_cast<Index>(bytes);
  void* memory = nullptr;
  if (allocations_left-- <= 0 || posix_memalign(&memory, alignment, bytes) != 0) throw std::bad_alloc();
  return memory;
}

}  // namespace

Index bytes_allocated_by(const std::function<void()>& call) {
  Index bytes = 0;
  std::thread([&] {
    const Index before = bytes_asked;
    call();
    bytes = bytes_asked - before;
  }).join();
  return bytes;
}

bool runs_out_of_memory(Index granted, const std::function<void()>& call) {
  bool threw = false;
  std::thread([&] {
    allocations_left = granted;
    try {
      call();
    } catch (const std::bad_alloc&) {
      threw = true;
    }
    allocations_left = kUnlimited;
  }).join();
  return threw;
}

}  // namespace retrograd::test

void* operator new(std::size_t bytes) { return retrograd::test::allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return retrograd::test::allocate(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
