// Builds a Walk: the index space that several tensors share, in as few axes as their strides allow.
#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <vector>

#include "gpu/launch.h"

namespace retrograd::gpu {

struct Axis {
  Index size = 1;
  // Of each operand.
  std::array<Index, kWalkOperands> strides = {};
  // The operator's own mark. Only axes of one kind are merged.
  int kind = 0;
};

// One axis for each of the shape's, of kind 0. An absent operand has strides of 0.
std::vector<Axis> axes_of(const Shape& shape, std::initializer_list<std::optional<ConstView>> operands);

// Innermost first, as they lie in the memory of operand `leader`. Axes of size 1 and kind 0 are dropped.
void sort_by_memory(std::vector<Axis>& axes, int leader);

// Joins each axis to the one before it, where all the operands run on from the one into the other.
void merge(std::vector<Axis>& axes);

// Axis number `lane_axis`, unless that is -1, is counted in quads.
Walk make_walk(const std::vector<Axis>& axes, int lane_axis);

}  // namespace retrograd::gpu
