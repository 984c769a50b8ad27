// The operators on a GPU. Each takes a checked problem whose views are device memory, puts its kernels on the
// device's stream, and returns.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "gpu/conv_geometry.h"
#include "problem/batch_norm.h"
#include "problem/conv.h"
#include "problem/relu.h"
#include "problem/resample.h"
#include "retrograd/device.h"

namespace retrograd::gpu {

void relu_grad(const ReluProblem& problem, const Device& device);
void batch_norm_grad(const BatchNormProblem& problem, const Device& device);
void resample_grad(const ResampleProblem& problem, const Device& device);

// Packs the filter into scratch memory, and so need not wait.
void conv_input_grad(const ConvProblem& problem, const ConvFilter& filter, const ConvOperands& operands,
                     const Device& device);

class ConvPlan {
 public:
  // Waits for the filter to be packed, so that any stream may run the plan. A `tile` overrules the choice.
  ConvPlan(const ConvProblem& problem, const ConvFilter& filter, const Device& device,
           std::optional<int> tile = {});

  // `device` is another stream of the plan's GPU, or null for the plan's own.
  void run(const ConvOperands& operands, const Device* device) const;

  [[nodiscard]] std::string describe() const;

 private:
  Device device_;
  ConvGeometry geometry_;
  std::shared_ptr<const Memory> phases_;
  std::shared_ptr<const Memory> filter_;
};

}  // namespace retrograd::gpu
