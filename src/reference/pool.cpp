#include <algorithm>
#include <cmath>

#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {
namespace {

// Element `pixel` of a plane, both counted in row-major order.
Index offset_in(const ConstView& view, Index plane, Index pixel) {
  return offset_of(plane * view.shape()[2] * view.shape()[3] + pixel, view.shape(), view.strides());
}

// The pixel that wins the window at (row, column), or -1 if that lies wholly in the padding.
Index winner(const MaxPoolProblem& problem, Index plane, Index row, Index column) {
  const PoolAxis& rows = problem.windows.rows;
  const PoolAxis& columns = problem.windows.columns;
  Index best = -1;
  double largest = 0;
  for (Index a = rows.first_tap(row); a < rows.end_tap(row); ++a) {
    for (Index b = columns.first_tap(column); b < columns.end_tap(column); ++b) {
      const Index pixel = rows.position(row, a) * columns.input + columns.position(column, b);
      const double value = load_element(problem.x, offset_in(problem.x, plane, pixel));
      if (best < 0 || value > largest || std::isnan(value)) {
        best = pixel;
        largest = value;
      }
    }
  }
  return best;
}

}  // namespace

void max_pool_grad(const MaxPoolProblem& problem, Executor* executor) {
  const Shape& shape = problem.dx.shape();
  const Index pixels = shape[2] * shape[3];
  const Index width = problem.windows.columns.output;
  const Team team(executor, 40.0 * static_cast<double>(element_count(shape)));
  team.run(shape[0] * shape[1], pixels * Index{sizeof(double)}, [&](Index plane, std::byte* scratch) {
    auto* const sums = reinterpret_cast<double*>(scratch);
    std::fill_n(sums, pixels, 0);
    for (Index output = 0; output < problem.windows.rows.output * width; ++output) {
      const Index pixel = winner(problem, plane, output / width, output % width);
      if (pixel >= 0) sums[pixel] += load_element(problem.dy, offset_in(problem.dy, plane, output));
    }
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      store_element(problem.dx, offset_in(problem.dx, plane, pixel), sums[pixel]);
    }
  });
}

}  // namespace retrograd::reference
