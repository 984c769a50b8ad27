#include "network/layers/slice.h"

#include "network/layers/concatenate.h"
#include "network/layers/permute.h"
#include "network/layers/zeros.h"

namespace retrograd::network {

// dy, between zeros.
ValueId Slice::gradient(const Backward& backward) const {
  const Permute swap = Permute::swapping(1, axis, backward.input_shape().rank());
  const Shape whole = swap.reordered(backward.input_shape());
  std::vector<ValueId> parts;
  const auto pad = [&](Index places) {
    Shape shape = whole;
    shape[1] = places;
    if (places > 0) parts.push_back(backward.add(Zeros{shape}, {}));
  };
  pad(first);
  parts.push_back(backward.add(swap, {backward.dy}));
  pad(whole[1] - first - count);
  return backward.add(swap, {backward.add(Concatenate{}, parts)});
}

}  // namespace retrograd::network
