#include <cmath>

#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {

void relu_grad(const ReluProblem& problem, Executor* executor) {
  const Index count = element_count(problem.dx.shape());
  Team(executor, 20.0 * static_cast<double>(count)).run_ranges(count, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const auto at = [i](const auto& view) { return offset_of(i, view.shape(), view.strides()); };
      const double x = load_element(problem.x, at(problem.x));
      const bool open = x > 0 || (problem.nan == ReluNan::pass && std::isnan(x));
      store_element(problem.dx, at(problem.dx), open ? load_element(problem.dy, at(problem.dy)) : 0);
    }
  });
}

}  // namespace retrograd::reference
