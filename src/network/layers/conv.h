// A 2-D convolution. A linear layer is a 1x1 convolution of values that have no H and W.
#pragma once

#include "core/element.h"
#include "network/layers/checks.h"
#include "retrograd/conv.h"

namespace retrograd::network {

// What is added to a convolution's sums once `after.scale` is in its filter. Empty for nothing.
inline std::vector<double> shift_of(const std::optional<ConstView>& bias, const Affine& after) {
  Affine own;
  for (Index c = 0; bias && c < bias->shape()[0]; ++c) {
    own.shift.push_back(load_element(*bias, c * bias->strides()[0]));
  }
  return after.scale.empty() ? own.shift : own.then(after).shift;
}

struct Conv {
  [[nodiscard]] const char* name() const { return is_linear ? "linear" : "conv"; }

  void validate(const Checker& check) {
    const char* label = is_linear ? "weight" : "the filter (weight)";
    check.view({label, filter});
    if (filter.rank() != (is_linear ? 2 : 4) || element_count(filter.shape()) == 0) {
      check.fail(label, " is ", filter.shape(), ", but must be ",
                 is_linear ? "C_out x C_in" : "C_out x C_in / groups x KH x KW", ", and not empty");
    }
    check_per_channel(check, {"bias", bias}, filter.shape()[0]);
    if (options.dy_scale) check.fail("dy_scale is given, but a network takes it as a batch_norm layer");
    filter = as_image(filter);
  }

  [[nodiscard]] Types results(const Checker& check, const Shapes& inputs) const {
    const Shape& x = inputs[0];
    const Shape& sizes = filter.shape();
    if (!is_linear) {
      checked_image(check, x);
      return {{renaming_errors(check, [&] { return conv_output_shape(x, sizes, options); })}};
    }
    if (x != Shape{x[0], sizes[1]}) check.fail("x is ", x, ", but weight needs N x ", sizes[1]);
    return {{Shape{x[0], sizes[0]}}};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const { return transpose(*this, backward); }

  [[nodiscard]] Conv followed_by(const Affine& next) const {
    return {filter, bias, options, is_linear, after.then(next)};
  }

  [[nodiscard]] Index weights() const { return element_count(filter.shape()); }

  ConstView filter;
  std::optional<ConstView> bias;
  ConvOptions options;
  bool is_linear;
  Affine after = {};
};

}  // namespace retrograd::network
