// A convolution input gradient, checked once. Nothing below this layer checks again.
#pragma once

#include <optional>
#include <string>

#include "core/index.h"
#include "retrograd/conv.h"

namespace retrograd {

// Along one axis, tap t of the window at output o lies on input o * stride + t * dilation - pad_before.
struct ConvAxis {
  Index input;
  Index output;
  Index taps;
  Index stride;
  Index dilation;
  Index pad_before;
};

// Sizes only: what a plan is made for.
struct ConvProblem {
  DType dtype;
  Index batch;
  Index in_channels;
  Index out_channels;
  Index groups;
  ConvAxis rows;
  ConvAxis columns;
  ConvAlgorithm algorithm;
  bool on_device = false;

  [[nodiscard]] Index group_inputs() const { return in_channels / groups; }
  [[nodiscard]] Index group_outputs() const { return out_channels / groups; }
  [[nodiscard]] Index taps() const { return rows.taps * columns.taps; }
  [[nodiscard]] Shape input_shape() const { return {batch, in_channels, rows.input, columns.input}; }
  [[nodiscard]] Shape output_shape() const { return {batch, out_channels, rows.output, columns.output}; }
  [[nodiscard]] bool winograd_applies() const {
    return rows.taps == 3 && columns.taps == 3 && rows.stride == 1 && columns.stride == 1;
  }
};

// What a plan packs.
struct ConvFilter {
  ConstView weights;
  std::optional<ConstView> dy_scale;
};

// What one run reads and writes.
struct ConvOperands {
  ConstView dy;
  View dx;
  std::optional<ConstView> add;
  std::optional<ConstView> gate;
};

ConvProblem validate_conv(DType dtype, const Shape& input_shape, const Shape& filter_shape,
                          const ConvOptions& options);
ConvProblem validate_conv(const ConvFilter& filter, const Shape& input_shape, const ConvOptions& options,
                          bool on_device = false);

// A one-shot call passes its `filter` too, which dx must not overlap.
void validate_operands(const ConvProblem& problem, const ConvOperands& operands,
                       const ConvFilter* filter = nullptr);

std::string to_string(const ConvProblem& problem);

}  // namespace retrograd
