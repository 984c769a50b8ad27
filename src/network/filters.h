// The packed filters of a prepared network, found by what they were made from. So a filter that is used twice
// is packed once, and a network can take over those of an earlier one, for another image size or other
// weights.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cpu/conv/packer.h"
#include "retrograd/executor.h"

namespace retrograd::network {

using Filters = std::map<std::string, cpu::conv::Packed>;

class FilterStore {
 public:
  explicit FilterStore(Executor* executor) : executor_(executor) {}

  // Offers filters to share.
  void offer(const Filters& filters) { offered_.insert(filters.begin(), filters.end()); }

  // The packer of one layer, for both directions: `direction` must tell them apart, with all else that the
  // packing depends on. `scale` is empty, or has a factor for each output channel.
  class Layer {
   public:
    Layer(FilterStore& store, const ConstView& filter, const std::vector<double>& scale);
    cpu::conv::Packer packer(const std::string& direction);

   private:
    ConstView scaled();

    FilterStore& store_;
    const ConstView& filter_;
    const std::vector<double>& scale_;
    std::uint64_t fingerprint_;
    bool is_scaled_ = false;
  };

  [[nodiscard]] Filters used() && { return std::move(used_); }

 private:
  // The memory of an offered filter that nobody else holds, or new memory.
  cpu::conv::Packed memory_for(Index floats);

  Executor* executor_;
  Filters offered_;
  Filters used_;
  Buffer<float> scaled_;  // One layer's filter at a time.
};

}  // namespace retrograd::network
