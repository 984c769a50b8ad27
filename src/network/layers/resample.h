// A resample. It is a weighted sum along H and then W, and `table` gives the weights for one of them.
#pragma once

#include <algorithm>
#include <cmath>

#include "network/layers/checks.h"
#include "problem/resample_map.h"

namespace retrograd::network {

struct Resample {
  static const char* name() { return "resample"; }

  void validate(const Checker& check) const {
    if (options.device != nullptr) check.fail("device is given, but a network runs on the CPU");
    const View empty(nullptr, DType::float32, {0, 1, 1, 1});
    renaming_errors(check, [&] { validate_resample(empty, empty, options); });
    if (!size && options.scales.empty()) check.fail("neither size nor scales is given");
    if (!is_plain_copy(options, 0, 1, 1) || !is_plain_copy(options, 1, 1, 1)) {
      check.fail("the scales or offsets move the batch or the channels, but may move only H and W");
    }
  }

  [[nodiscard]] Types results(const Checker& check, const Shapes& inputs) const {
    constexpr double kLongestAxis = 1 << 27;
    Shape shape = checked_image(check, inputs[0]);
    for (const int axis : {2, 3}) {
      const auto before = static_cast<double>(shape[axis]);
      const double after = size ? static_cast<double>(axis == 2 ? size->height : size->width)
                                : std::floor(before * options.scales[axis]);
      if (after < 1 || std::max(before, after) > kLongestAxis) {
        check.fail("axis ", axis, " goes from ", before, " to ", after,
                   " elements, but the range is 1 to 2^27");
      }
      shape[axis] = static_cast<Index>(after);
    }
    return {{shape}};
  }

  [[nodiscard]] ValueId gradient(const Backward& backward) const { return transpose(*this, backward); }

  [[nodiscard]] ResampleTable table(int axis, const Shape& x, const Shape& y) const {
    return make_resample_table(options, DType::float32, axis, x[axis], y[axis]);
  }

  std::optional<HeightWidth> size;
  ResampleOptions options;
};

}  // namespace retrograd::network
