#include "placement.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "retrograd/error.h"

namespace retrograd::python {
namespace {

// The bytes from a view's lowest element to its highest.
struct Extent {
  const std::byte* begin;
  const std::byte* end;
  // Whether the elements fill them.
  bool is_dense;
};

Extent extent_of(const ConstView& view) {
  const auto* origin = static_cast<const std::byte*>(view.data());
  if (std::ranges::count(view.shape(), 0) > 0) return {origin, origin, true};
  const std::int64_t size = element_size(view.dtype());
  Extent extent{origin, origin + size, false};
  // A broadcast view can have more elements than an integer holds.
  auto bytes = static_cast<double>(size);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const std::int64_t reach = (view.shape()[axis] - 1) * view.strides()[axis] * size;
    (reach < 0 ? extent.begin : extent.end) += reach;
    bytes *= static_cast<double>(view.shape()[axis]);
  }
  extent.is_dense = bytes == static_cast<double>(extent.end - extent.begin);
  return extent;
}

// Source and target both have the view's strides.
void copy_elements(const ConstView& view, int axis, const std::byte* source, std::byte* target) {
  const std::int64_t size = element_size(view.dtype());
  if (axis == view.rank()) {
    std::memcpy(target, source, size);
    return;
  }
  for (std::int64_t i = 0; i < view.shape()[axis]; ++i) {
    const std::int64_t offset = i * view.strides()[axis] * size;
    copy_elements(view, axis + 1, source + offset, target + offset);
  }
}

// A copy is as far from a multiple of 16 as its original, so a misaligned array is refused as it is on the
// CPU.
const std::byte* aligned_down(const std::byte* address) {
  return address - reinterpret_cast<std::uintptr_t>(address) % 16;
}

}  // namespace

Copies::Copies(const char* operation, const Device& device, Views inputs, Views outputs) {
  std::vector<Extent> extents;
  for (const Views& views : {inputs, outputs}) {
    for (const std::optional<ConstView>& view : views) {
      if (view && view->is_on_device()) {
        throw InvalidArgument(std::string(operation) +
                              ": device is given, which is for host arrays, but an array is on a GPU");
      }
      if (view) extents.push_back(extent_of(*view));
    }
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (auto next = extents.begin(); next != extents.end();) {
    const std::byte* begin = aligned_down(next->begin);
    const std::byte* end = next->end;
    for (; next != extents.end() && aligned_down(next->begin) <= end; ++next) end = std::max(end, next->end);
    regions_.push_back({begin, end, DeviceBuffer(device, end - begin)});
  }
  for (const std::optional<ConstView>& view : inputs) {
    if (!view) continue;
    const Extent extent = extent_of(*view);
    const Region& region = region_of(*view);
    region.buffer.write(extent.begin, extent.end - extent.begin, extent.begin - region.begin);
  }
}

const Copies::Region& Copies::region_of(const ConstView& view) const {
  return *std::ranges::lower_bound(regions_, static_cast<const std::byte*>(view.data()), {}, &Region::end);
}

View Copies::copy_of(const View& view) const {
  const Region& region = region_of(view);
  const std::ptrdiff_t offset = static_cast<std::byte*>(view.data()) - region.begin;
  auto* data = static_cast<std::byte*>(region.buffer.address()) + offset;
  return View(data, view.dtype(), view.shape(), view.strides()).on_device();
}

void Copies::copy_back(const ConstView& output) const {
  const Extent extent = extent_of(output);
  const Region& region = region_of(output);
  const auto read = [&](std::byte* target) {
    region.buffer.read(target, extent.end - extent.begin, extent.begin - region.begin);
  };
  if (extent.is_dense) return read(const_cast<std::byte*>(extent.begin));
  std::vector<std::byte> bytes(extent.end - extent.begin);
  read(bytes.data());
  auto* origin = static_cast<std::byte*>(const_cast<void*>(output.data()));
  copy_elements(output, 0, bytes.data() + (origin - extent.begin), origin);
}

Placement::Placement(const Argument& device, const Array& leader)
    : operation_(device.operation()), needs_copies_(!device.is_none()) {
  if (device.is_none()) {
    device_ = leader.device();
    return;
  }
  constexpr const char* kExpected = "None or a name like 'opencl', 'opencl:1' or 'cuda'";
  if (!nb::isinstance<nb::str>(device.value())) device.refuse(PyExc_TypeError, kExpected);
  const nb::bytes name(device.value().attr("encode")("ascii", "replace"));
  try {
    device_.emplace(std::string_view(name.c_str(), name.size()));
  } catch (const InvalidArgument&) {
    device.refuse(PyExc_ValueError, kExpected);
  }
}

}  // namespace retrograd::python
