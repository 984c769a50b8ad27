// Random shapes for the operators that take any rank.
#pragma once

#include "support/random.h"

namespace retrograd::test {

// Rank 1 to 8, with sizes around the vector widths, and with at most `most_elements`.
Shape any_shape(Random& random, Index most_elements);

}  // namespace retrograd::test
