#include "support/shapes.h"

#include <algorithm>
#include <vector>

namespace retrograd::test {

Shape any_shape(Random& random, Index most_elements) {
  std::vector<Index> sizes(random.chance(0.4) ? 4 : random.between(1, kMaxRank));
  Index room = most_elements;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const Index near_vector = random.pick({4, 8, 16, 32, 64, 128}) + random.between(-1, 1);
    const Index any = random.between(1, axis + 1 == sizes.size() ? room : 40);
    sizes[axis] = std::min(room, random.pick({random.between(1, 3), random.between(2, 7), near_vector, any}));
    room /= sizes[axis];
    std::swap(sizes[axis], sizes[random.between(0, static_cast<Index>(axis))]);
  }
  return Shape(sizes);
}

}  // namespace retrograd::test
