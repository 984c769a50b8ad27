#include "problem/pool.h"

#include <algorithm>

namespace retrograd {
namespace {

// Windows, strides, dilations and paddings fit 31 bits, so a product of two of them fits an Index.
constexpr Index kLargestStep = (Index{1} << 31) - 1;
// An axis's table has an entry for each element of each window. This keeps it within a few GiB.
constexpr Index kLargestTable = Index{1} << 27;

void check_pair(const Checker& check, const char* name, HeightWidth pair, Index least) {
  if (std::min(pair.height, pair.width) < least || std::max(pair.height, pair.width) > kLargestStep) {
    check.fail(name, " is (", pair.height, ", ", pair.width, "), but must be from ", least, " to ",
               kLargestStep);
  }
}

void check_input(const Checker& check, const Shape& shape) {
  if (shape.rank() != 4 || shape[2] == 0 || shape[3] == 0) {
    check.fail("input_shape is ", shape, ", but must be N x C x H x W, with at least one pixel");
  }
}

void check_table(const Checker& check, Index inputs, Index outputs, Index window) {
  if (inputs > kLargestTable || outputs > kLargestTable / std::min(window, inputs)) {
    check.fail("an axis has ", outputs, " windows of ", window, " on ", inputs,
               " elements, but each axis has a limit of ", kLargestTable, " elements in all its windows");
  }
}

// Fills in `output`, and for SAME the padding.
PoolAxis complete(const Checker& check, PoolAxis axis, const PoolOptions& options) {
  const Index window = (axis.taps - 1) * axis.dilation + 1;
  if (options.padding.is_same) {
    const Index last = (ceil_div(axis.input, axis.stride) - 1) * axis.stride;
    const Index total = std::max<Index>(last + window - axis.input, 0);
    axis.pad_before = total / 2;
    axis.pad_after = total - total / 2;
  }
  const Index room = axis.input + axis.pad_before + axis.pad_after - window;
  axis.output = floor_div(room, axis.stride) + 1;
  if (options.ceil_mode && room % axis.stride != 0 && axis.position(axis.output, 0) < axis.input) {
    ++axis.output;
  }
  if (axis.output < 1) {
    check.fail("window spans ", window, " elements, but the padded input has only ", room + window);
  }
  check_table(check, axis.input, axis.output, axis.taps);
  return axis;
}

struct Mean {
  Index begin;
  Index end;
  Index divisor;
};

// Neither end of `mean_of(output)` ever goes backwards.
template <class MeanOf>
ResampleTable make_table(Index inputs, Index outputs, const MeanOf& mean_of) {
  ResampleTable table;
  Index first = 0;
  for (Index input = 0; input < inputs; ++input) {
    while (first < outputs && mean_of(first).end <= input) ++first;
    table.first.push_back(static_cast<std::int32_t>(std::min(first, outputs - 1)));
    table.start.push_back(static_cast<std::int32_t>(table.weights.size()));
    for (Index output = first; output < outputs && mean_of(output).begin <= input; ++output) {
      table.weights.push_back(1 / static_cast<double>(mean_of(output).divisor));
    }
  }
  table.start.push_back(static_cast<std::int32_t>(table.weights.size()));
  return table;
}

void check_views(const Checker& check, const ConstView& dy, const View& dx) {
  const Argument incoming("dy", dy);
  const Argument outgoing("dx (out)", dx);
  check.view(incoming);
  check.view(outgoing);
  check.same_type(outgoing, incoming);
  check.output(outgoing, {incoming});
}

void check_output_shape(const Checker& check, const ConstView& dy, const View& dx, const Shape& expected) {
  // A front end checks its options on an empty batch, so the batch size appears only where it is at fault.
  const auto image = [](const Shape& shape) { return Shape{shape[1], shape[2], shape[3]}; };
  if (dy.rank() != 4 || dy.shape()[0] != expected[0]) {
    check.fail("dy is ", dy.shape(), ", but must be ", expected);
  }
  if (dy.shape() != expected) {
    check.fail("dy has images of ", image(dy.shape()), ", but pooling ", image(dx.shape()), " gives ",
               image(expected));
  }
}

}  // namespace

PoolWindows validate_max_windows(const Checker& check, const Shape& input_shape, const PoolOptions& options) {
  const auto& [window, padding, dilation] = std::tie(options.window, options.padding, options.dilation);
  const HeightWidth stride = options.stride.value_or(window);
  check_input(check, input_shape);
  check_pair(check, "window", window, 1);
  check_pair(check, "stride", stride, 1);
  check_pair(check, "dilation", dilation, 1);
  check_pair(check, "padding at the top and left", {padding.top, padding.left}, 0);
  check_pair(check, "padding at the bottom and right", {padding.bottom, padding.right}, 0);
  if (padding.is_same && std::max({padding.top, padding.bottom, padding.left, padding.right}) > 0) {
    check.fail("padding is 'same', so its amounts must be 0");
  }
  const PoolAxis rows = complete(
      check,
      {{input_shape[2], 0, window.height, stride.height, dilation.height, padding.top}, padding.bottom},
      options);
  const PoolAxis columns = complete(
      check, {{input_shape[3], 0, window.width, stride.width, dilation.width, padding.left}, padding.right},
      options);
  const Shape output_shape{input_shape[0], input_shape[1], rows.output, columns.output};
  check.shape("the output", output_shape);
  return {rows, columns, output_shape};
}

PoolWindows validate_average_windows(const Checker& check, const Shape& input_shape,
                                     const PoolOptions& options) {
  if (options.dilation.height != 1 || options.dilation.width != 1) {
    check.fail("dilation is (", options.dilation.height, ", ", options.dilation.width,
               "), but an average has none");
  }
  return validate_max_windows(check, input_shape, options);
}

Shape validate_adaptive_windows(const Checker& check, const Shape& input_shape, HeightWidth size) {
  check_input(check, input_shape);
  check_pair(check, "the output's size", size, 1);
  check_table(check, input_shape[2], size.height, ceil_div(input_shape[2], size.height) + 1);
  check_table(check, input_shape[3], size.width, ceil_div(input_shape[3], size.width) + 1);
  const Shape output_shape{input_shape[0], input_shape[1], size.height, size.width};
  check.shape("the output", output_shape);
  return output_shape;
}

ResampleTable make_average_table(const PoolAxis& axis, bool include_padding) {
  return make_table(axis.input, axis.output, [&](Index output) {
    const Index begin = axis.position(output, 0);
    const Index end = begin + axis.taps;
    return Mean{begin, end,
                include_padding ? std::min(end, axis.input + axis.pad_after) - begin
                                : axis.end_tap(output) - axis.first_tap(output)};
  });
}

ResampleTable make_adaptive_table(Index inputs, Index outputs) {
  return make_table(inputs, outputs, [&](Index output) {
    const Index begin = output * inputs / outputs;
    const Index end = ceil_div((output + 1) * inputs, outputs);
    return Mean{begin, end, end - begin};
  });
}

MaxPoolProblem validate_max_pool(const ConstView& dy, const ConstView& x, const View& dx,
                                 const PoolOptions& options) {
  const Checker check("max_pool_grad");
  check_views(check, dy, dx);
  check.like({"x", x}, {"dx (out)", dx});
  check.output({"dx (out)", dx}, {{"x", x}});
  const PoolWindows windows = validate_max_windows(check, dx.shape(), options);
  check_output_shape(check, dy, dx, windows.output_shape);
  return {.dy = dy, .x = x, .dx = dx, .windows = windows};
}

ResampleProblem validate_average_pool(const ConstView& dy, const View& dx, const PoolOptions& options) {
  const Checker check("average_pool_grad");
  check_views(check, dy, dx);
  const PoolWindows windows = validate_average_windows(check, dx.shape(), options);
  check_output_shape(check, dy, dx, windows.output_shape);
  ResampleProblem problem{.dy = dy, .dx = dx, .tables = {}};
  if (element_count(dx.shape()) == 0) return problem;
  problem.tables[2] = make_average_table(windows.rows, options.include_padding);
  problem.tables[3] = make_average_table(windows.columns, options.include_padding);
  return problem;
}

ResampleProblem validate_adaptive_average_pool(const ConstView& dy, const View& dx) {
  const Checker check("adaptive_average_pool_grad");
  check_views(check, dy, dx);
  if (dy.rank() != 4) check.fail("dy is ", dy.shape(), ", but must be N x C x OH x OW");
  check_output_shape(check, dy, dx,
                     validate_adaptive_windows(check, dx.shape(), {dy.shape()[2], dy.shape()[3]}));
  ResampleProblem problem{.dy = dy, .dx = dx, .tables = {}};
  if (element_count(dx.shape()) == 0) return problem;
  for (const int axis : {2, 3})
    problem.tables[axis] = make_adaptive_table(dx.shape()[axis], dy.shape()[axis]);
  return problem;
}

}  // namespace retrograd
