// libFuzzer grows its inputs from nothing, by runs of equal bytes, and a short run would hardly ever draw a
// wild value from those. So every other input is new, and random throughout.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>

// NOLINTBEGIN(readability-identifier-naming): the names are libFuzzer's.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  std::mt19937 random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::generate_n(data, max_size, [&] { return static_cast<std::uint8_t>(random()); });
  return max_size;
}
// NOLINTEND(readability-identifier-naming)
