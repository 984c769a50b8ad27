// The gradient of an activation function: dx = dy * f'(x). ReLU has a faster call of its own, in relu.h.
#pragma once

#include <cstdint>
#include <limits>

#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/view.h"

namespace retrograd {

/// The functions are PyTorch's, and so is the gradient at a corner.
struct Activation {
  enum class Kind : std::uint8_t {
    clip,        ///< dx is 0 where x <= lower or x >= upper, and otherwise dy.
    leaky_relu,  ///< dx is dy * slope where x <= 0, and otherwise dy.
    silu,
    gelu,
    gelu_tanh,
    sigmoid,
    hard_swish,
    hard_sigmoid,
  };

  static constexpr Activation clip(double lower, double upper) { return {.lower = lower, .upper = upper}; }
  static constexpr Activation relu() { return {}; }
  static constexpr Activation relu6() { return clip(0, 6); }
  static constexpr Activation leaky_relu(double slope) { return {.kind = Kind::leaky_relu, .slope = slope}; }
  static constexpr Activation silu() { return {.kind = Kind::silu}; }
  static constexpr Activation gelu() { return {.kind = Kind::gelu}; }
  static constexpr Activation gelu_tanh() { return {.kind = Kind::gelu_tanh}; }
  static constexpr Activation sigmoid() { return {.kind = Kind::sigmoid}; }
  static constexpr Activation hard_swish() { return {.kind = Kind::hard_swish}; }
  static constexpr Activation hard_sigmoid() { return {.kind = Kind::hard_sigmoid}; }

  Kind kind = Kind::clip;
  /// Each is read by its own kind only. Except for float64 data, they are rounded to float32.
  double lower = 0;
  double upper = std::numeric_limits<double>::infinity();
  double slope = 0;
};

/// x is the activation's input. The three views share a shape, of rank 1 to 8, and a type. dx may be dy or x.
/// A null executor is the default one.
RETROGRAD_API void activation_grad(const ConstView& dy, const ConstView& x, const View& dx,
                                   const Activation& activation, Executor* executor = nullptr);

}  // namespace retrograd
