#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {
namespace {

// The weighted sum over the outputs that read the input at `index`, on `axis` and those after it.
double gather(const ResampleProblem& problem, const Dims& index, int axis, Index offset) {
  if (axis == index.rank()) return load_element(problem.dy, offset);
  const ResampleTable& table = problem.tables[axis];
  const Index input = index[axis];
  double sum = 0;
  for (Index k = 0; k < table.count(input); ++k) {
    const Index step = (table.first_output(input) + k) * problem.dy.strides()[axis];
    sum += table.weight(input, k) * gather(problem, index, axis + 1, offset + step);
  }
  return sum;
}

}  // namespace

void resample_grad(const ResampleProblem& problem, Executor* executor) {
  const Shape& shape = problem.dx.shape();
  const Index count = element_count(shape);
  const Team team(executor, 20.0 * static_cast<double>(count + element_count(problem.dy.shape())));
  team.run_ranges(count, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      Dims index = shape;
      Index rest = i;
      for (int axis = shape.rank() - 1; axis >= 0; --axis) {
        index[axis] = rest % shape[axis];
        rest /= shape[axis];
      }
      store_element(problem.dx, offset_of(i, shape, problem.dx.strides()), gather(problem, index, 0, 0));
    }
  });
}

}  // namespace retrograd::reference
