#include "compat/tensorflow_directml.h"

#include <utility>

namespace retrograd::compat {

ResampleOptions from_tensorflow_directml(ResampleOptions options, const Shape& dy_shape) {
  std::swap(options.input_offsets, options.output_offsets);
  if (options.mode == ResampleMode::nearest && !options.rounding) {
    options.rounding = ResampleRounding::half_up;
  }
  // With aligned corners its scale is (outputs - 1) / (inputs - 1) and its offsets are 0. A lone output then
  // has the scale 0, and reads the first input as it would at any other scale.
  for (int axis = 0; axis < std::ssize(options.scales); ++axis) {
    if (options.scales[axis] == 0 && dy_shape[axis] == 1) options.scales[axis] = 1;
  }
  return options;
}

}  // namespace retrograd::compat
