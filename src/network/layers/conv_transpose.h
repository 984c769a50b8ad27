// A 2-D transposed convolution: the input gradient of the convolution with the same filter and options.
#pragma once

#include <algorithm>

#include "network/layers/conv.h"

namespace retrograd::network {

struct ConvTranspose {
  static const char* name() { return "conv_transpose"; }

  void validate(const Checker& check) const {
    check.view({"the filter (weight)", filter});
    const Shape& sizes = filter.shape();
    if (sizes.rank() != 4 || element_count(sizes) == 0) {
      check.fail("the filter (weight) is ", sizes,
                 ", but must be C_in x C_out / groups x KH x KW, and not empty");
    }
    if (options.groups < 1 || sizes[0] % options.groups != 0) {
      check.fail("groups is ", options.groups, ", but must divide the filter's ", sizes[0],
                 " input channels");
    }
    check_per_channel(check, {"bias", bias}, channels());
    if (options.dy_scale) check.fail("dy_scale is given, but a network takes it as a batch_norm layer");
    if (options.padding.is_same) check.fail("padding is same, but must be given in numbers");
    if (options.algorithm == ConvAlgorithm::winograd) check.fail("algorithm is winograd, but must be direct");
    const auto check_axis = [&](Index stride, Index extra) {
      if (stride < 1) check.fail("stride is ", stride, ", but must be at least 1");
      if (extra < 0 || extra >= stride)
        check.fail("output_padding is ", extra, ", but must be at least 0 and below the stride of ", stride);
    };
    check_axis(options.stride.height, output_padding.height);
    check_axis(options.stride.width, output_padding.width);
  }

  [[nodiscard]] Types results(const Checker& check, const Shapes& inputs) const {
    const Shape x = checked_image(check, inputs[0]);
    if (x[1] != filter.shape()[0])
      check.fail("x is ", x, ", but the filter needs ", filter.shape()[0], " channels");
    // In doubles, since nothing has bounded the options yet.
    const auto side = [&](int axis, Index HeightWidth::*along, Index before, Index after_end) {
      const auto real = [](Index count) { return static_cast<double>(count); };
      const double size = real(x[axis] - 1) * real(options.stride.*along) +
                          real(filter.shape()[axis] - 1) * real(options.dilation.*along) + 1 +
                          real(output_padding.*along) - real(before) - real(after_end);
      if (size < 1) check.fail("x is ", x, ", of which the padding and the dilation leave no result");
      return static_cast<Index>(std::min(size, real(kMaxElements + 1)));
    };
    const Padding& padding = options.padding;
    const Shape y{x[0], channels(), side(2, &HeightWidth::height, padding.top, padding.bottom),
                  side(3, &HeightWidth::width, padding.left, padding.right)};
    renaming_errors(check, [&] { return conv_output_shape(y, filter.shape(), options); });
    return {{y}};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const { return transpose(*this, backward); }

  [[nodiscard]] ConvTranspose followed_by(const Affine& next) const {
    return {filter, bias, options, output_padding, after.then(next)};
  }

  [[nodiscard]] Index weights() const { return element_count(filter.shape()); }
  [[nodiscard]] Index channels() const { return filter.shape()[1] * options.groups; }

  ConstView filter;
  std::optional<ConstView> bias;
  ConvOptions options;
  HeightWidth output_padding;
  Affine after = {};
};

}  // namespace retrograd::network
