// Whether views share memory. The answers are exact, so two slices that interleave in one buffer are apart.
// Strides so tangled that a bounded search cannot tell count as overlapping.
#pragma once

#include "retrograd/view.h"

namespace retrograd {

// Two different indices name one element.
bool overlaps_itself(const ConstView& view);

// Some byte belongs to both.
bool overlap(const ConstView& a, const ConstView& b);

// Every index names the same element in both.
bool same_elements(const ConstView& a, const ConstView& b);

}  // namespace retrograd
