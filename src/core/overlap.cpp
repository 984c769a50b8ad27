#include "core/overlap.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

#include "core/index.h"

namespace retrograd {
namespace {

// The sums of step[i] * x[i], with each x[i] an integer in [0, most[i]].
class Lattice {
 public:
  void add(Index step, Index most) {
    if (step == 0 || most <= 0) return;
    int at = 0;
    while (at < count_ && terms_[at].step > step) ++at;
    if (at == count_ || terms_[at].step != step) {
      std::copy_backward(terms_.begin() + at, terms_.begin() + count_, terms_.begin() + count_ + 1);
      terms_[at] = {.step = step, .most = 0};
      ++count_;
    }
    terms_[at].most += most;
  }

  // Whether a sum lies in [low, high].
  bool reaches(Index low, Index high) { return reaches(0, low, high); }

 private:
  struct Term {
    Index step;
    Index most;
  };

  // Largest step first, so that nested layouts leave one or two candidates per axis.
  bool reaches(int first, Index low, Index high) {
    if (first == count_) return low <= 0 && high >= 0;
    const auto [step, most] = terms_[first];
    Index rest = 0;
    Index divisor = step;
    for (int i = first + 1; i < count_; ++i) {
      rest += terms_[i].step * terms_[i].most;
      divisor = std::gcd(divisor, terms_[i].step);
    }
    if (floor_div(high, divisor) * divisor < low) return false;
    const Index last = std::min(most, floor_div(high, step));
    for (Index x = std::max<Index>(0, ceil_div(low - rest, step)); x <= last; ++x) {
      if (--budget_ < 0 || reaches(first + 1, low - x * step, high - x * step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * std::size_t{kMaxRank}> terms_{};
  int count_ = 0;
  Index budget_ = 100'000;
};

// The addresses of the lowest and the highest element.
struct Extent {
  Index low;
  Index high;
};

Extent extent_of(const ConstView& view) {
  const auto origin = static_cast<Index>(reinterpret_cast<std::uintptr_t>(view.data()));
  Extent extent{origin, origin};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Index reach = (view.shape()[axis] - 1) * view.strides()[axis] * element_size(view.dtype());
    (reach < 0 ? extent.low : extent.high) += reach;
  }
  return extent;
}

Index step_of(const ConstView& view, int axis) {
  return view.shape()[axis] > 1 ? std::abs(view.strides()[axis]) : 0;
}

}  // namespace

bool overlaps_itself(const ConstView& view) {
  if (element_count(view.shape()) == 0) return false;
  // Two indices collide when their difference d has sum(step * d) = 0. Call `axis` the one with the largest
  // step on which they differ: there d >= 1, and on the smaller ones d has either sign.
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 1) continue;
    const Index step = step_of(view, axis);
    const auto is_smaller = [&](int other) {
      return std::pair(step_of(view, other), other) < std::pair(step, axis);
    };
    Index reach = 0;
    for (int other = 0; other < view.rank(); ++other) {
      if (is_smaller(other)) reach += step_of(view, other) * (view.shape()[other] - 1);
    }
    if (reach < step) continue;
    Lattice lattice;
    lattice.add(step, view.shape()[axis] - 2);
    for (int other = 0; other < view.rank(); ++other) {
      if (is_smaller(other)) lattice.add(step_of(view, other), 2 * (view.shape()[other] - 1));
    }
    if (lattice.reaches(reach - step, reach - step)) return true;
  }
  return false;
}

bool overlap(const ConstView& a, const ConstView& b) {
  if (element_count(a.shape()) == 0 || element_count(b.shape()) == 0) return false;
  const Extent in_a = extent_of(a);
  const Extent in_b = extent_of(b);
  const Index a_size = element_size(a.dtype());
  const Index b_size = element_size(b.dtype());
  if (in_a.high + a_size <= in_b.low || in_b.high + b_size <= in_a.low) return false;
  // Count up from a's lowest element and down from b's highest: they meet where the two counts add up to
  // the distance between those.
  Lattice lattice;
  for (int axis = 0; axis < a.rank(); ++axis) lattice.add(step_of(a, axis) * a_size, a.shape()[axis] - 1);
  for (int axis = 0; axis < b.rank(); ++axis) lattice.add(step_of(b, axis) * b_size, b.shape()[axis] - 1);
  const Index distance = in_b.high - in_a.low;
  return lattice.reaches(distance - a_size + 1, distance + b_size - 1);
}

bool same_elements(const ConstView& a, const ConstView& b) {
  if (a.data() != b.data() || a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

}  // namespace retrograd
