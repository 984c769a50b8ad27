// The exact transpose of a nearest or linear resample, on any axes. On an axis with n input and m output
// elements, output o of the forward pass read its input at x, clamped to [0, n - 1].
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "retrograd/device.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/view.h"

namespace retrograd {

enum class ResampleMode : std::uint8_t { nearest, linear };

/// With r = n / m, or 1 / scale where scales are given.
enum class ResampleCoordinates : std::uint8_t {
  asymmetric,     ///< x = o * r
  half_pixel,     ///< x = (o + 0.5) * r - 0.5
  align_corners,  ///< x = o * (n - 1) / (m - 1), whatever the scales
};

/// How nearest mode turns x into an index.
enum class ResampleRounding : std::uint8_t { floor, ceil, half_down, half_up };

struct ResampleOptions {
  ResampleMode mode = ResampleMode::nearest;
  /// By default asymmetric for nearest and half_pixel for linear, as in PyTorch.
  std::optional<ResampleCoordinates> coordinates = {};
  /// Nearest mode only. By default floor for asymmetric, half_down with offsets, and otherwise half_up.
  std::optional<ResampleRounding> rounding = {};
  /// Output size over input size. This and the offsets are empty, or have one entry per axis.
  std::vector<double> scales = {};
  /// Offsets replace `coordinates` with DirectML's x = (o - output_offset) / scale - input_offset.
  std::vector<double> input_offsets = {};
  std::vector<double> output_offsets = {};
  /// Null is the default executor.
  Executor* executor = nullptr;
  /// The GPU whose memory all the views are of. Null is the CPU.
  const Device* device = nullptr;
};

/// dy has the shape of the forward pass's output and dx that of its input. They share a type and a rank.
RETROGRAD_API void resample_grad(const ConstView& dy, const View& dx, const ResampleOptions& options = {});

}  // namespace retrograd
