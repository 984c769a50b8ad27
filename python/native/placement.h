// Where a call runs: on the CPU, on the GPU that holds its arrays, or on the device that `device` names, with
// its host arrays copied there and back.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <vector>

#include "array.h"
#include "gil.h"
#include "retrograd/device.h"

namespace retrograd::python {

/// A call's host arrays on a device. Arrays that share memory on the host share it there too, so the
/// operators accept and refuse the same overlaps as on the CPU. An array that is mostly gaps, such as a
/// matrix's column, travels without them.
class Copies {
 public:
  using Views = std::initializer_list<std::optional<ConstView>>;

  /// None: every view stands for itself.
  Copies() = default;
  Copies(const char* operation, const Device& device, Views inputs, Views outputs);

  /// The view to pass to the operator.
  [[nodiscard]] View operator()(const View& view) const {
    return regions_.empty() && packed_.empty() ? view : copy_of(view);
  }
  [[nodiscard]] std::optional<View> operator()(const std::optional<Array>& array) const {
    return array ? std::optional((*this)(array->view())) : std::nullopt;
  }

  /// Waits, and writes the elements of `output` and nothing between them.
  void copy_back(const ConstView& output) const;

 private:
  struct Region {
    const std::byte* begin;
    const std::byte* end;
    DeviceBuffer buffer;
  };

  struct Packed {
    ConstView host;
    Strides strides;
    DeviceBuffer buffer;
  };

  void copy_in(const ConstView& input) const;
  // Null for a view that lies in a region.
  [[nodiscard]] const Packed* packed_of(const ConstView& view) const;
  [[nodiscard]] const Region& region_of(const ConstView& view) const;
  [[nodiscard]] View copy_of(const View& view) const;

  std::vector<Region> regions_;
  std::vector<Packed> packed_;
};

class Placement {
 public:
  /// Without a name in `device`, the call runs where `leader` is.
  Placement(const Argument& device, const Array& leader);

  /// Null for the CPU.
  [[nodiscard]] const Device* device() const { return device_ ? &*device_ : nullptr; }

  /// Releases the GIL, and hands `call` the Copies through which to pass each of its arrays.
  template <class Call>
  void run(Copies::Views inputs, Copies::Views outputs, const Call& call) const {
    const WithoutGil released;
    if (!needs_copies_) return call(Copies());
    const Copies copies(operation_, *device_, inputs, outputs);
    call(copies);
    for (const std::optional<ConstView>& output : outputs) {
      if (output) copies.copy_back(*output);
    }
  }

 private:
  const char* operation_;
  std::optional<Device> device_;
  bool needs_copies_;
};

}  // namespace retrograd::python
