// What the ways to compute a layer have in common. Each fixes the order of every sum from the layer
// alone; how a call is cut into tasks may then follow the threads, the caches and the layouts without
// changing a bit.
#pragma once

#include <memory>
#include <string>

#include "core/parallel.h"
#include "cpu/conv/filter.h"
#include "cpu/conv/layer.h"

namespace retrograd::cpu::conv {

// The cost model counts cycles of a core that does two vector multiply-adds in each.
inline constexpr double kCyclesPerNanosecond = 3;
// Bringing a float from beyond the core's own caches.
inline constexpr double kCyclesPerFarFloat = 0.75;

struct Call {
  // Whether the tensors are likely to lie beyond all caches. Otherwise a kernel with little arithmetic loses
  // more by requesting them than it saves.
  [[nodiscard]] bool is_far(const Layer& layer) const {
    constexpr Index kFarBytes = Index{5} << 20;
    const Index floats = std::max(layer.rows.target * layer.columns.target * layer.width,
                                  layer.rows.source * layer.columns.source * layer.depth);
    return batch * layer.groups * floats * element_size(source.dtype) > kFarBytes;
  }

  const float* packed;
  Index batch;
  const Tensor& source;
  const Epilogue& epilogue;
  const Team& team;
  const Filter* filter = nullptr;  // Unless the call is a plan's.
};

class Algorithm {
 public:
  Algorithm() = default;
  Algorithm(const Algorithm&) = delete;
  Algorithm& operator=(const Algorithm&) = delete;
  virtual ~Algorithm() = default;

  // For the layer's batch.
  [[nodiscard]] virtual double cycles() const = 0;
  [[nodiscard]] virtual Index packed_floats() const = 0;
  // As Packing::order.
  [[nodiscard]] virtual std::string packing_order() const = 0;
  // Whether equal windows may get sums that differ in their rounding.
  [[nodiscard]] virtual bool rounds_by_place() const { return false; }
  // Whether every box that reaches the epilogue starts on a whole vector of channels.
  [[nodiscard]] virtual bool finishes_whole_vectors() const = 0;
  [[nodiscard]] virtual std::string describe() const = 0;

  virtual void pack(const Filter& filter, float* packed, const Team& team) const = 0;
  virtual void run(const Call& call) const = 0;
};

// Whether the caller's wish, and the environment, leave room for it.
bool may_use_winograd(ConvAlgorithm wanted);

// Each keeps a reference to `layer`, and is null where it does not apply. The first always applies.
std::unique_ptr<Algorithm> make_direct(const Layer& layer);
std::unique_ptr<Algorithm> make_winograd(const Layer& layer, Index tile_size);
std::unique_ptr<Algorithm> make_scatter(const Layer& layer);
std::unique_ptr<Algorithm> make_rowwise(const Layer& layer);
std::unique_ptr<Algorithm> make_lanewise(const Layer& layer);
std::unique_ptr<Algorithm> make_sheets(const Layer& layer);
// For one call with the layer's own batch, which brings the filter.
std::unique_ptr<Algorithm> make_unpacked(const Layer& layer);

}  // namespace retrograd::cpu::conv
