// The overlap checks against a listing of every byte.
#include "core/overlap.h"

#include <algorithm>
#include <array>
#include <set>

#include "support/support.h"

namespace retrograd::test {
namespace {

// Only its addresses are used.
alignas(8) std::array<std::byte, 8192> memory;

ConstView any_view(Random& random) {
  const DType dtype = random.pick({DType::float16, DType::float32, DType::float64});
  std::vector<Index> sizes(random.between(1, 4));
  std::vector<Index> strides(sizes.size());
  for (Index& size : sizes) size = random.between(random.chance(0.05) ? 0 : 1, 4);
  for (Index& stride : strides) stride = random.between(-24, 24);
  const Index start = std::ssize(memory) / 2 + random.between(-20, 20) * element_size(dtype);
  return {&memory[start], dtype, Shape(sizes), Strides(strides)};
}

std::set<const std::byte*> bytes_of(const ConstView& view) {
  std::set<const std::byte*> bytes;
  const Index size = element_size(view.dtype());
  for (Index i = 0; i < element_count(view.shape()); ++i) {
    const auto* element =
        static_cast<const std::byte*>(view.data()) + offset_of(i, view.shape(), view.strides()) * size;
    for (Index byte = 0; byte < size; ++byte) bytes.insert(element + byte);
  }
  return bytes;
}

TEST(Overlap, AViewOverlapsItselfExactlyWhenItHasTooFewBytes) {
  for_each_round(3000, [](Random& random) {
    const ConstView view = any_view(random);
    EXPECT_EQ(overlaps_itself(view),
              std::ssize(bytes_of(view)) < element_count(view.shape()) * element_size(view.dtype()));
  });
}

TEST(Overlap, TwoViewsOverlapExactlyWhenTheyShareAByte) {
  for_each_round(3000, [](Random& random) {
    const ConstView a = any_view(random);
    const ConstView b = any_view(random);
    const auto in_a = bytes_of(a);
    const bool shared = std::ranges::any_of(bytes_of(b), [&](auto* byte) { return in_a.contains(byte); });
    EXPECT_EQ(overlap(a, b), shared);
    EXPECT_EQ(overlap(b, a), shared);
  });
}

TEST(Overlap, LargeInterleavedSlicesAreApart) {
  const auto channels = [](Index first, Index count) {
    const Strides strides = packed_strides({512, 96, 1024, 1024}, Layout::channels_last);
    return ConstView(&memory[4 * first], DType::float32, {512, count, 1024, 1024}, strides);
  };
  EXPECT_FALSE(overlaps_itself(channels(0, 32)));
  EXPECT_FALSE(overlap(channels(0, 32), channels(32, 64)));
  EXPECT_TRUE(overlap(channels(0, 33), channels(32, 64)));
}

TEST(Overlap, TheStrideOfAnAxisOfOneElementDoesNotMatter) {
  const auto with = [](const Strides& strides) {
    return ConstView(memory.data(), DType::float32, {2, 1, 2}, strides);
  };
  EXPECT_TRUE(same_elements(with({2, 0, 1}), with({2, 7, 1})));
  EXPECT_FALSE(same_elements(with({2, 0, 1}), with({1, 0, 2})));
}

}  // namespace
}  // namespace retrograd::test
