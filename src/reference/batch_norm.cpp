#include <cmath>

#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {
namespace {

// A sum that carries its own rounding error along, so that the error does not grow with the count.
class CompensatedSum {
 public:
  void add(double term) {
    const double next = sum_ + term;
    lost_ += std::abs(sum_) >= std::abs(term) ? (sum_ - next) + term : (term - next) + sum_;
    sum_ = next;
  }
  [[nodiscard]] double value() const { return std::isfinite(sum_) ? sum_ + lost_ : sum_; }

 private:
  double sum_ = 0;
  double lost_ = 0;
};

// All the elements that share parameter number `parameter`; `summed` is their shape.
void differentiate(const BatchNormProblem& problem, const Shape& summed, Index parameter) {
  const auto& [mean, variance, scale] = problem.parameters;
  const auto& [dx, dscale, dbias] = problem.gradients;
  const Shape& kept = mean.shape();
  const auto origin = [&](const auto& view) { return offset_of(parameter, kept, view.strides()); };
  const double centre = load_element(mean, origin(mean));
  const double reciprocal = 1 / std::sqrt(load_element(variance, origin(variance)) + problem.epsilon);
  const double factor = load_element(scale, origin(scale)) * reciprocal;

  CompensatedSum scale_sum;
  CompensatedSum bias_sum;
  const Index count = element_count(summed);
  for (Index i = 0; i < count; ++i) {
    const auto at = [&](const auto& view) { return origin(view) + offset_of(i, summed, view.strides()); };
    const bool open = !problem.dy_gate || load_element(*problem.dy_gate, at(*problem.dy_gate)) > 0;
    const double gradient = open ? load_element(problem.dy, at(problem.dy)) : 0;
    if (dscale) scale_sum.add(gradient * (load_element(problem.x, at(problem.x)) - centre));
    bias_sum.add(gradient);
    if (dx) store_element(*dx, at(*dx), gradient * factor);
  }
  if (dscale) store_element(*dscale, origin(*dscale), count > 0 ? scale_sum.value() * reciprocal : 0);
  if (dbias) store_element(*dbias, origin(*dbias), bias_sum.value());
}

}  // namespace

void batch_norm_grad(const BatchNormProblem& problem, Executor* executor) {
  const Shape& kept = problem.parameters.mean.shape();
  Shape summed = problem.x.shape();
  for (int axis = 0; axis < summed.rank(); ++axis) {
    if (kept[axis] != 1) summed[axis] = 1;
  }
  const Team team(executor, 40.0 * static_cast<double>(element_count(problem.x.shape())));
  team.run_ranges(element_count(kept), [&](Index begin, Index end) {
    for (Index parameter = begin; parameter < end; ++parameter) differentiate(problem, summed, parameter);
  });
}

}  // namespace retrograd::reference
