#include "problem/conv.h"

#include <algorithm>

#include "core/checker.h"

namespace retrograd {
namespace {

constexpr const char* kOperation = "conv_input_grad";

// Strides, dilations, paddings and filter sizes fit 31 bits, so a product of two of them fits an Index.
constexpr Index kLargestStep = (Index{1} << 31) - 1;

std::string pair_text(Index height, Index width) {
  return height == width ? concat(height) : concat("(", height, ", ", width, ")");
}

void check_step(const Checker& check, const char* name, const HeightWidth& step) {
  if (std::min(step.height, step.width) < 1 || std::max(step.height, step.width) > kLargestStep) {
    check.fail(name, " is ", pair_text(step.height, step.width), ", but must be from 1 to ", kLargestStep);
  }
}

void check_padding(const Checker& check, const Padding& padding) {
  const auto [least, most] = std::minmax({padding.top, padding.bottom, padding.left, padding.right});
  if (least >= 0 && most <= (padding.is_same ? 0 : kLargestStep)) return;
  check.fail("padding is ((", padding.top, ", ", padding.bottom, "), (", padding.left, ", ", padding.right,
             ")), but each amount must be ",
             padding.is_same ? "0 with 'same'" : concat("from 0 to ", kLargestStep));
}

void check_channels(const Checker& check, const Shape& input, const Shape& filter, Index groups) {
  if (groups < 1) check.fail("groups is ", groups, ", but must be at least 1");
  if (input[1] % groups != 0 || filter[0] % groups != 0) {
    check.fail("groups is ", groups, ", but must divide the ", input[1], " input channels and the ",
               filter[0], " filters");
  }
  if (filter[1] != input[1] / groups) {
    check.fail("the filter (weight) is ", filter, ", but input_shape ", input, " with groups ", groups,
               " needs ", input[1] / groups, " channels on its second axis");
  }
}

// Fills in `output`, and for SAME padding `pad_before`. The output is negative if the window cannot fit.
ConvAxis complete(ConvAxis axis, Index pad_after, bool same) {
  const Index window = (axis.taps - 1) * axis.dilation + 1;
  if (same) {
    axis.output = ceil_div(axis.input, axis.stride);
    axis.pad_before = std::max<Index>((axis.output - 1) * axis.stride + window - axis.input, 0) / 2;
  } else {
    axis.output = (axis.input + axis.pad_before + pad_after - window + axis.stride) / axis.stride;
  }
  return axis;
}

std::string geometry_text(const ConvProblem& problem) {
  const ConvAxis& rows = problem.rows;
  const ConvAxis& columns = problem.columns;
  const bool dilated = rows.dilation != 1 || columns.dilation != 1;
  return concat("a ", rows.input, "x", columns.input, " input with a ", rows.taps, "x", columns.taps,
                " filter, stride ", pair_text(rows.stride, columns.stride),
                dilated ? ", dilation " + pair_text(rows.dilation, columns.dilation) : "", " and padding ",
                pair_text(rows.pad_before, columns.pad_before));
}

}  // namespace

ConvProblem validate_conv(DType dtype, const Shape& input_shape, const Shape& filter_shape,
                          const ConvOptions& options) {
  const Checker check(kOperation);
  if (input_shape.rank() != 4)
    check.fail("input_shape is ", input_shape, ", but must have 4 axes: N, C, H, W");
  if (filter_shape.rank() != 4) {
    check.fail("the filter (weight) is ", filter_shape,
               ", but must have 4 axes: C_out, C_in / groups, KH, KW");
  }
  check.shape("input_shape", input_shape);
  check.shape("the filter (weight)", filter_shape);
  check_step(check, "the size of the filter (weight)", {filter_shape[2], filter_shape[3]});
  check_step(check, "stride", options.stride);
  check_step(check, "dilation", options.dilation);
  check_padding(check, options.padding);
  check_channels(check, input_shape, filter_shape, options.groups);
  check.known("algorithm", options.algorithm, ConvAlgorithm::winograd);

  const auto& [stride, padding, dilation] = std::tie(options.stride, options.padding, options.dilation);
  const ConvProblem problem{
      .dtype = dtype,
      .batch = input_shape[0],
      .in_channels = input_shape[1],
      .out_channels = filter_shape[0],
      .groups = options.groups,
      .rows = complete({input_shape[2], 0, filter_shape[2], stride.height, dilation.height, padding.top},
                       padding.bottom, padding.is_same),
      .columns = complete({input_shape[3], 0, filter_shape[3], stride.width, dilation.width, padding.left},
                          padding.right, padding.is_same),
      .algorithm = options.algorithm};
  if (problem.rows.output < 0 || problem.columns.output < 0) {
    check.fail(geometry_text(problem), " gives the negative output size ", problem.rows.output, "x",
               problem.columns.output);
  }
  check.shape("the shape of dy that these options give", problem.output_shape());
  if (options.algorithm == ConvAlgorithm::winograd && !problem.winograd_applies()) {
    check.fail("algorithm is 'winograd', which needs a 3x3 filter and stride 1, but this is ",
               geometry_text(problem));
  }
  return problem;
}

ConvProblem validate_conv(const ConvFilter& filter, const Shape& input_shape, const ConvOptions& options,
                          bool on_device) {
  const Checker check(kOperation, on_device);
  check.view({"the filter (weight)", filter.weights});
  ConvProblem problem = validate_conv(filter.weights.dtype(), input_shape, filter.weights.shape(), options);
  problem.on_device = on_device;
  check.view({"dy_scale", filter.dy_scale});
  if (filter.dy_scale && filter.dy_scale->shape() != Shape{problem.out_channels}) {
    check.fail("dy_scale is ", filter.dy_scale->shape(), ", but must have one axis of ", problem.out_channels,
               " values, one per channel of dy");
  }
  return problem;
}

void validate_operands(const ConvProblem& problem, const ConvOperands& operands, const ConvFilter* filter) {
  const Checker check(kOperation, problem.on_device);
  const Argument dy("dy", operands.dy);
  const Argument dx("dx (out)", operands.dx);
  const Argument add("add", operands.add);
  const Argument gate("gate", operands.gate);
  check.view(dy);
  check.view(dx);
  if (dy->dtype() != problem.dtype) {
    check.fail<InvalidType>("dy is ", dy->dtype(), ", but the filter (weight) is ", problem.dtype);
  }
  check.same_type(dx, dy);
  if (dy->shape() != problem.output_shape()) {
    check.fail("dy is ", dy->shape(), ", but ", geometry_text(problem), " gives ", problem.output_shape());
  }
  if (dx->shape() != problem.input_shape()) {
    check.fail(dx.name(), " is ", dx->shape(), ", but input_shape is ", problem.input_shape());
  }
  check.like(add, dx);
  check.like(gate, dx);
  check.output(dx, {dy}, {add, gate});
  if (filter != nullptr)
    check.output(dx, {{"the filter (weight)", filter->weights}, {"dy_scale", filter->dy_scale}});
}

std::string to_string(const ConvProblem& problem) {
  return concat(problem.dtype, ", batch ", problem.batch, ", ", problem.in_channels, " to ",
                problem.out_channels, " channels",
                problem.groups > 1 ? concat(" in ", problem.groups, " groups") : "", ", ",
                geometry_text(problem));
}

}  // namespace retrograd
