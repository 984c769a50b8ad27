// The packed filters of a prepared network, found by what they were made from. So a filter that is used twice
// is packed once, and a network can take over those of an earlier one, for another image size or other
// weights.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "cpu/conv/packer.h"
#include "retrograd/executor.h"

namespace retrograd::network {

using Filters = std::map<std::string, cpu::conv::Packed>;

class FilterStore {
 public:
  explicit FilterStore(Executor* executor) : executor_(executor) {}

  // Offers filters to share.
  void offer(const Filters& filters) { offered_.insert(filters.begin(), filters.end()); }

  // A layer's filter. `scale` is empty, or has a factor for each output channel.
  struct Source {
    int layer;
    ConstView filter;
    std::span<const double> scale;
    // Above 0 for a transposed convolution, whose output channels lie along axis 1, in so many groups.
    Index transposed_groups;
  };

  // Serves until the next call. `direction` has all else that the packing depends on. Calls for the same
  // layer in a row share the work of reading its filter.
  cpu::conv::Packer packer(const Source& source, const std::string& direction);

  [[nodiscard]] Filters used() && { return std::move(used_); }

 private:
  // The present filter in float32, with its scale folded in.
  ConstView scaled();
  // The memory of an offered filter that nobody else holds, or new memory.
  cpu::conv::Packed memory_for(Index floats);

  Executor* executor_;
  Filters offered_;
  Filters used_;
  // One layer at a time.
  std::optional<Source> source_;
  std::uint64_t fingerprint_ = 0;
  Buffer<float> scaled_;
  bool is_scaled_ = false;
};

}  // namespace retrograd::network
