// The ReLU gradient, by selection: dx = x > 0 ? dy : 0, even where dy is NaN.
#pragma once

#include <cstdint>

#include "retrograd/device.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/view.h"

namespace retrograd {

/// The result where x is NaN.
enum class ReluNan : std::uint8_t {
  zero,  ///< 0, as in DirectML.
  pass,  ///< dy, as in PyTorch.
};

struct ReluOptions {
  ReluNan nan = ReluNan::zero;
  /// Null is the default executor.
  Executor* executor = nullptr;
  /// The GPU whose memory all the views are of. Null is the CPU.
  const Device* device = nullptr;
};

/// The three views share a shape, of rank 1 to 8, and a type. dx may be dy or x.
RETROGRAD_API void relu_grad(const ConstView& dy, const ConstView& x, const View& dx,
                             const ReluOptions& options = {});

}  // namespace retrograd
