// Microsoft's tensorflow-directml-plugin describes a resample's gradient differently from DirectML's manual.
// The DirectML and C front ends can both read it that way.
#pragma once

#include "retrograd/resample.h"

namespace retrograd::compat {

// Takes options that hold the plugin's arrays under their own names, and returns the same resample in the
// core API's terms. The offsets change places, so an error of the core calls each by the other's name.
ResampleOptions from_tensorflow_directml(ResampleOptions options, const Shape& dy_shape);

}  // namespace retrograd::compat
