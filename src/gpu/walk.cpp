#include "gpu/walk.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace retrograd::gpu {

std::vector<Axis> axes_of(const Shape& shape, std::initializer_list<std::optional<ConstView>> operands) {
  std::vector<Axis> axes;
  for (const Index size : shape) axes.push_back({.size = size});
  int operand = 0;
  for (const std::optional<ConstView>& view : operands) {
    const Strides strides = view ? strides_of(*view) : Strides{};
    for (int axis = 0; axis < strides.rank(); ++axis) axes[axis].strides[operand] = strides[axis];
    ++operand;
  }
  return axes;
}

void sort_by_memory(std::vector<Axis>& axes, int leader) {
  std::erase_if(axes, [](const Axis& axis) { return axis.size == 1 && axis.kind == 0; });
  if (axes.empty()) axes.emplace_back();
  // A broadcast axis has no place in memory, and goes outermost.
  std::ranges::stable_sort(axes, {}, [&](const Axis& axis) {
    return axis.strides[leader] == 0 ? std::numeric_limits<Index>::max() : std::abs(axis.strides[leader]);
  });
}

void merge(std::vector<Axis>& axes) {
  const auto continues = [](const Axis& inner, const Axis& outer) {
    return inner.kind == outer.kind &&
           std::ranges::equal(inner.strides, outer.strides,
                              [&](Index a, Index b) { return a * inner.size == b; });
  };
  for (std::size_t outer = axes.size() - 1; outer > 0; --outer) {
    if (!continues(axes[outer - 1], axes[outer])) continue;
    axes[outer - 1].size *= axes[outer].size;
    axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(outer));
  }
}

Walk make_walk(const std::vector<Axis>& axes, int lane_axis) {
  Walk walk{};
  walk.lanes = lane_axis < 0 ? 1 : axes[lane_axis].size;
  walk.count = 1;
  walk.rank = static_cast<int>(axes.size());
  walk.lane_axis = lane_axis;
  for (int axis = 0; axis < walk.rank; ++axis) {
    const Index size = axis == lane_axis ? ceil_div(axes[axis].size, kLanes) : axes[axis].size;
    walk.axes[axis].size = divisor(size);
    std::ranges::copy(axes[axis].strides, walk.axes[axis].stride);
    walk.count *= size;
  }
  return walk;
}

}  // namespace retrograd::gpu
