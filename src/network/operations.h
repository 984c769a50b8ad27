// The kernels behind a step. Every one hands its sums to the convolution engine's epilogue, so any step can
// take a bias, a residual and an activation going forward, and a running sum and a gate going backward.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cpu/conv/kernels/kernels.h"
#include "network/filters.h"
#include "network/fusion.h"

namespace retrograd::network {

// One call, on as many images as its sources hold.
struct Operands {
  [[nodiscard]] Index images() const { return sources.front().shape()[0]; }

  std::span<const ConstView> sources;
  const cpu::conv::Epilogue& epilogue;
  std::byte* winners;
  Executor* executor;
};

struct Operation {
  std::string name;
  std::function<void(const Operands&)> run;
};

// Forward, the sources are the step's inputs. Backward, they are the gradient of its sums, and for a product
// then the other factor.
struct Operations {
  Operation forward;
  std::vector<Operation> backward;  // To each input.
  Index winner_bytes = 0;           // Per image.
};

struct OperationOptions {
  // How many images a call will usually have.
  Index images;
  ConvAlgorithm algorithm;
  Executor* executor;
  FilterStore* filters;
  bool is_input_differentiable = true;
  // Whether a ReLU has left zeros in the step's input, and in the gradient of its sums.
  bool has_sparse_input = false;
  bool has_sparse_gradient = false;
};

// Packs the filter of a convolution, for each direction that will run.
Operations make_operations(const Step& step, const std::vector<Shape>& input_shapes,
                           const OperationOptions& options);

// From any layout.
Operation make_copy(const Shape& shape);

}  // namespace retrograd::network
