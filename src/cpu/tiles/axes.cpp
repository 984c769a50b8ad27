#include "cpu/tiles/axes.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace retrograd::cpu {
namespace {

constexpr Index kNoStep = std::numeric_limits<Index>::max();

Index step_of(const Axis& axis, int operand) {
  return axis.strides[operand] == 0 ? kNoStep : std::abs(axis.strides[operand]);
}

bool continues(const Axis& outer, const Axis& inner) {
  return std::equal(outer.strides.begin(), outer.strides.end(), inner.strides.begin(),
                    [&](Index stride, Index inner_stride) { return stride == inner_stride * inner.size; });
}

}  // namespace

void Axes::simplify(int leader) {
  for (int sorted = 1; sorted < rank_; ++sorted) {
    for (int i = sorted; i > 0 && step_of(axes_[i], leader) < step_of(axes_[i - 1], leader); --i) {
      std::swap(axes_[i], axes_[i - 1]);
    }
  }
  for (int i = rank_ - 1; i > 0; --i) {
    if (continues(axes_[i], axes_[i - 1])) axes_[i - 1].size *= take(i).size;
  }
}

int Axes::innermost(int operand) const {
  int best = rank_;
  for (int i = 0; i < rank_; ++i) {
    if (step_of(axes_[i], operand) < (best == rank_ ? kNoStep : step_of(axes_[best], operand))) best = i;
  }
  return best;
}

Axis Axes::take(int position) {
  if (position >= rank_) return {};
  const Axis taken = axes_[position];
  std::copy(axes_.begin() + position + 1, axes_.begin() + rank_, axes_.begin() + position);
  --rank_;
  return taken;
}

void Axes::coarsen(int position, Index step) {
  axes_[position].size /= step;
  for (Index& stride : axes_[position].strides) stride *= step;
}

Index Axes::count() const {
  Index product = 1;
  for (int i = 0; i < rank_; ++i) product *= axes_[i].size;
  return product;
}

Offsets Axes::locate(Index flat, Offsets origin) const {
  for (int i = 0; flat != 0; ++i) {
    const Index index = flat % axes_[i].size;
    flat /= axes_[i].size;
    for (int operand = 0; operand < kMaxOperands; ++operand)
      origin[operand] += index * axes_[i].strides[operand];
  }
  return origin;
}

}  // namespace retrograd::cpu
