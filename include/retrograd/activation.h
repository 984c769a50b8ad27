// The gradient of an activation function: dx = dy * f'(x). ReLU has a faster call of its own, in relu.h.
#pragma once

#include <cstdint>
#include <limits>

#include "retrograd/activation_list.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/view.h"

namespace retrograd {

/// The functions are PyTorch's, and so is the gradient at a corner.
struct Activation {
  enum class Kind : std::uint8_t {
    clip,        ///< dx is 0 where x <= lower or x >= upper, and otherwise dy.
    leaky_relu,  ///< dx is dy * slope where x <= 0, and otherwise dy.
#define RETROGRAD_KIND(name, NAME) name,
    RETROGRAD_FOR_EACH_CURVE(RETROGRAD_KIND)
#undef RETROGRAD_KIND
  };

  static constexpr Activation clip(double lower, double upper) { return {.lower = lower, .upper = upper}; }
  static constexpr Activation relu() { return {}; }
  static constexpr Activation relu6() { return clip(0, 6); }
  static constexpr Activation leaky_relu(double slope) { return {.kind = Kind::leaky_relu, .slope = slope}; }
  /// silu(), gelu() and the others of activation_list.h.
#define RETROGRAD_FACTORY(name, NAME) \
  static constexpr Activation name() { return {.kind = Kind::name}; }
  RETROGRAD_FOR_EACH_CURVE(RETROGRAD_FACTORY)
#undef RETROGRAD_FACTORY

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
