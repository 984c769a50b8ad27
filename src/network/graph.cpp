#include "network/graph.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "core/checker.h"
#include "cpu/pool/kernels.h"
#include "problem/activation.h"
#include "problem/pool.h"
#include "problem/resample_map.h"

namespace retrograd::network {
namespace {

// Runs another operator's validation, whose errors then carry the layer's name.
template <class Validate>
auto renaming_errors(const Checker& check, const Validate& validate) {
  try {
    return validate();
  } catch (const InvalidArgument& error) {
    const std::string_view message = error.what();
    check.fail(message.substr(message.find(": ") + 2));
  }
}

void check_per_channel(const Checker& check, const Argument& argument, Index channels) {
  check.view(argument);
  if (argument && argument->shape() != Shape{channels}) {
    check.fail(argument.name(), " is ", argument->shape(), ", but must have one axis of ", channels,
               " values");
  }
}

struct LayerCheck {
  void operator()(Conv& conv) const {
    const ConstView& filter = conv.filter;
    const char* name = conv.is_linear ? "weight" : "the filter (weight)";
    check.view({name, filter});
    if (filter.rank() != (conv.is_linear ? 2 : 4) || element_count(filter.shape()) == 0) {
      check.fail(name, " is ", filter.shape(), ", but must be ",
                 conv.is_linear ? "C_out x C_in" : "C_out x C_in / groups x KH x KW", ", and not empty");
    }
    check_per_channel(check, {"bias", conv.bias}, filter.shape()[0]);
    if (conv.options.dy_scale) check.fail("dy_scale is given, but a network takes it as a batch_norm layer");
    conv.filter = {filter.data(), filter.dtype(), as_image(filter.shape()), as_image(filter.strides())};
  }

  void operator()(const BatchNorm& norm) const {
    const auto& [mean, variance, scale] = norm.parameters;
    check.view({"mean", mean});
    for (const Argument& each : {Argument("mean", mean), Argument("variance", variance),
                                 Argument("scale", scale), Argument("bias", norm.bias)}) {
      check_per_channel(check, each, element_count(mean.shape()));
    }
    if (!std::isfinite(norm.epsilon) || norm.epsilon < 0) {
      check.fail("epsilon is ", norm.epsilon, ", but must be finite and not negative");
    }
  }

  void operator()(Activation& activation) const {
    activation = validate_activation(check, activation, DType::float32);
  }

  void operator()(const Resample& resample) const {
    const ResampleOptions& options = resample.options;
    if (options.device != nullptr) check.fail("device is given, but a network runs on the CPU");
    const View empty(nullptr, DType::float32, {0, 1, 1, 1});
    renaming_errors(check, [&] { validate_resample(empty, empty, options); });
    if (!resample.size && options.scales.empty()) check.fail("neither size nor scales is given");
    if (!is_plain_copy(options, 0, 1, 1) || !is_plain_copy(options, 1, 1, 1)) {
      check.fail("the scales or offsets move the batch or the channels, but may move only H and W");
    }
  }

  template <class Other>
  void operator()(const Other& /*layer*/) const {}

  const Checker& check;
};

struct OutputShape {
  Shape operator()(const Input& /*input*/) const { return x(); }
  Shape operator()(const Activation& /*activation*/) const { return x(); }

  Shape operator()(const Conv& conv) const {
    const Shape& filter = conv.filter.shape();
    if (!conv.is_linear) {
      const Shape& input = image();
      return renaming_errors(check, [&] { return conv_output_shape(input, filter, conv.options); });
    }
    if (x() != Shape{x()[0], filter[1]}) check.fail("x is ", x(), ", but weight needs N x ", filter[1]);
    return {x()[0], filter[0]};
  }

  Shape operator()(const BatchNorm& norm) const {
    const Index channels = norm.parameters.mean.shape()[0];
    if (x()[1] != channels) check.fail("x is ", x(), ", but mean has ", channels, " channels");
    return x();
  }

  Shape operator()(const Add& /*add*/) const {
    if (inputs[0] != inputs[1]) check.fail("a is ", inputs[0], ", but b is ", inputs[1]);
    return x();
  }

  Shape operator()(const Multiply& /*multiply*/) const {
    const auto covers = [](const Shape& large, const Shape& small) {
      return small == large || (large.rank() == 4 && small == Shape{large[0], large[1], 1, 1});
    };
    if (covers(inputs[0], inputs[1])) return inputs[0];
    if (covers(inputs[1], inputs[0])) return inputs[1];
    check.fail("a is ", inputs[0], " and b is ", inputs[1], ", but they must match, or one be N x C x 1 x 1");
  }

  Shape operator()(const Concatenate& /*concatenate*/) const {
    Shape whole = x();
    whole[1] = 0;
    for (const Shape& part : inputs) {
      const Index before = std::exchange(whole[1], part[1]);
      if (part != whole) check.fail("the parts ", x(), " and ", part, " differ in more than their channels");
      whole[1] = std::min(before + part[1], kMaxElements + 1);
    }
    return whole;
  }

  Shape operator()(const Flatten& /*flatten*/) const { return {x()[0], element_count(with_batch(x(), 1))}; }

  Shape operator()(const MaxPool& pool) const {
    const PoolWindows windows = validate_max_windows(check, image(), pool.options);
    if (windows.taps() > cpu::pool::kMostTaps) {
      check.fail("the window has ", windows.taps(), " elements, but the limit is ", cpu::pool::kMostTaps);
    }
    return windows.output_shape;
  }

  Shape operator()(const AveragePool& pool) const {
    return validate_average_windows(check, image(), pool.options).output_shape;
  }

  Shape operator()(const AdaptivePool& pool) const {
    return validate_adaptive_windows(check, image(), pool.size);
  }

  Shape operator()(const Resample& resample) const {
    constexpr double kLongestAxis = 1 << 27;
    Shape shape = image();
    for (const int axis : {2, 3}) {
      const auto before = static_cast<double>(shape[axis]);
      const auto& size = resample.size;
      const double after = size ? static_cast<double>(axis == 2 ? size->height : size->width)
                                : std::floor(before * resample.options.scales[axis]);
      if (after < 1 || std::max(before, after) > kLongestAxis) {
        check.fail("axis ", axis, " goes from ", before, " to ", after,
                   " elements, but the range is 1 to 2^27");
      }
      shape[axis] = static_cast<Index>(after);
    }
    return shape;
  }

  [[nodiscard]] const Shape& x() const { return inputs.front(); }
  [[nodiscard]] const Shape& image() const {
    if (x().rank() != 4) check.fail("x is ", x(), ", but must be N x C x H x W");
    return x();
  }

  const Checker& check;
  const std::vector<Shape>& inputs;
};

void check_value(const Checker& check, const Shape& shape, Index batch) {
  check.shape("its result", shape);
  if ((shape.rank() != 2 && shape.rank() != 4) || element_count(with_batch(shape, 1)) == 0) {
    check.fail("its result is ", shape, ", but must be N x C x H x W or N x C, where only N may be 0");
  }
  if (shape[0] != batch) check.fail("its result is ", shape, ", but the first input's batch is ", batch);
}

}  // namespace

const char* name_of(const Layer& layer) {
  constexpr std::array<const char*, std::variant_size_v<Layer>> kNames{"input",
                                                                       "conv",
                                                                       "batch_norm",
                                                                       "activation",
                                                                       "add",
                                                                       "multiply",
                                                                       "concatenate",
                                                                       "flatten",
                                                                       "max_pool",
                                                                       "average_pool",
                                                                       "adaptive_average_pool",
                                                                       "resample"};
  const Conv* conv = std::get_if<Conv>(&layer);
  return conv != nullptr && conv->is_linear ? "linear" : kNames.at(layer.index());
}

Layer validate_layer(Layer layer) {
  const std::string operation = std::string("Network.") + name_of(layer);
  std::visit(LayerCheck{Checker(operation.c_str())}, layer);
  return layer;
}

Shapes infer_shapes(const std::vector<Node>& nodes, const std::vector<Shape>& input_shapes,
                    const std::vector<int>& wanted) {
  std::vector<bool> needed(nodes.size());
  for (const int node : wanted) needed[node] = true;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    for (const int input : nodes[i].inputs) needed[input] = needed[input] || needed[i];
  }

  Shapes shapes(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Input* input = std::get_if<Input>(&nodes[i].layer);
    if (!needed[i] && input == nullptr) continue;
    std::vector<Shape> inputs;
    if (input != nullptr) inputs.push_back(input_shapes[input->number]);
    for (const int node : nodes[i].inputs) inputs.push_back(*shapes[node]);
    const std::string operation =
        std::string("Network.") + name_of(nodes[i].layer) + " (layer " + std::to_string(i) + ")";
    const Checker check(operation.c_str());
    shapes[i] = std::visit(OutputShape{check, inputs}, nodes[i].layer);
    check_value(check, *shapes[i], input_shapes.front()[0]);
  }
  return shapes;
}

}  // namespace retrograd::network
