#include <algorithm>

#include "core/element.h"
#include "core/parallel.h"
#include "reference/reference.h"

namespace retrograd::reference {
namespace {

Index offset_at(const Strides& strides, Index a, Index b, Index c, Index d) {
  return a * strides[0] + b * strides[1] + c * strides[2] + d * strides[3];
}

// The output whose window has `tap` on `input`, or -1.
Index output_through(const ConvAxis& axis, Index input, Index tap) {
  const Index start = input + axis.pad_before - tap * axis.dilation;
  return start >= 0 && start % axis.stride == 0 && start / axis.stride < axis.output ? start / axis.stride
                                                                                     : -1;
}

}  // namespace

ConvPlan::ConvPlan(const ConvProblem& problem, const ConvFilter& filter) : problem_(problem) {
  const Index count = element_count(filter.weights.shape());
  weights_.reserve(count);
  for (Index tap = 0; count > 0 && tap < problem.taps(); ++tap) {
    for (Index k = 0; k < problem.out_channels; ++k) {
      const double scale =
          filter.dy_scale ? load_element(*filter.dy_scale, k * filter.dy_scale->strides()[0]) : 1;
      for (Index c = 0; c < problem.group_inputs(); ++c) {
        const Index at =
            offset_at(filter.weights.strides(), k, c, tap / problem.columns.taps, tap % problem.columns.taps);
        weights_.push_back(scale * load_element(filter.weights, at));
      }
    }
  }
}

void ConvPlan::sum_pixel(const ConstView& dy, Index image, Index row, Index column, double* sums) const {
  const Index inputs = problem_.group_inputs();
  const Index outputs = problem_.group_outputs();
  std::fill_n(sums, problem_.in_channels, 0.0);
  for (Index a = 0; outputs > 0 && a < problem_.rows.taps; ++a) {
    const Index dy_row = output_through(problem_.rows, row, a);
    for (Index b = 0; dy_row >= 0 && b < problem_.columns.taps; ++b) {
      const Index dy_column = output_through(problem_.columns, column, b);
      if (dy_column < 0) continue;
      const double* weights =
          weights_.data() + (a * problem_.columns.taps + b) * problem_.out_channels * inputs;
      for (Index group = 0; group < problem_.groups; ++group) {
        for (Index k = group * outputs; k < (group + 1) * outputs; ++k) {
          const double gradient = load_element(dy, offset_at(dy.strides(), image, k, dy_row, dy_column));
          for (Index c = 0; c < inputs; ++c) sums[group * inputs + c] += gradient * weights[k * inputs + c];
        }
      }
    }
  }
}

void ConvPlan::run(const ConvOperands& operands, Executor* executor) const {
  if (element_count(problem_.input_shape()) == 0) return;
  const Index rows = problem_.batch * problem_.rows.input;
  const Team team(executor,
                  static_cast<double>(rows * problem_.columns.input) * static_cast<double>(weights_.size()));
  team.run(rows, problem_.in_channels * Index{sizeof(double)}, [&](Index task, std::byte* scratch) {
    auto* sums = reinterpret_cast<double*>(scratch);
    const Index image = task / problem_.rows.input;
    const Index row = task % problem_.rows.input;
    for (Index column = 0; column < problem_.columns.input; ++column) {
      sum_pixel(operands.dy, image, row, column, sums);
      for (Index c = 0; c < problem_.in_channels; ++c) {
        const auto at = [&](const auto& view) { return offset_at(view.strides(), image, c, row, column); };
        const double sum = operands.add ? sums[c] + load_element(*operands.add, at(*operands.add)) : sums[c];
        const bool open = !operands.gate || load_element(*operands.gate, at(*operands.gate)) > 0;
        store_element(operands.dx, at(operands.dx), open ? sum : 0);
      }
    }
  });
}

}  // namespace retrograd::reference
