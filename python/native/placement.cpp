#include "placement.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <numeric>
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

bool is_same(const ConstView& a, const ConstView& b) {
  return a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape() &&
         a.strides() == b.strides();
}

// Whether an output shares its extent with a view other than itself.
bool is_entangled(const std::vector<ConstView>& views, Copies::Views outputs) {
  return std::ranges::any_of(outputs, [&](const std::optional<ConstView>& output) {
    return output && std::ranges::any_of(views, [&, mine = extent_of(*output)](const ConstView& view) {
             const Extent other = extent_of(view);
             return other.begin < mine.end && mine.begin < other.end && !is_same(view, *output);
           });
  });
}

struct Packing {
  Strides strides;
  std::int64_t bytes;
};

// The view with its gaps closed. Nothing if that saves little, or would hide a fault from the
// operator: misalignment, or axes that run into each other.
std::optional<Packing> without_gaps(const ConstView& view) {
  // Copying element by element is several times as slow as copying the gaps too.
  constexpr std::int64_t kWorthwhileSaving = 8;
  if (extent_of(view).is_dense ||
      reinterpret_cast<std::uintptr_t>(view.data()) % element_size(view.dtype()) != 0) {
    return std::nullopt;
  }
  std::vector<int> axes(view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](int axis) { return std::abs(view.strides()[axis]); });
  Strides strides = view.strides();
  std::int64_t spanned = 1;
  std::int64_t count = 1;
  for (const int axis : axes) {
    if (view.shape()[axis] == 1 || strides[axis] == 0) continue;
    if (std::abs(strides[axis]) < spanned) return std::nullopt;
    spanned += std::abs(strides[axis]) * (view.shape()[axis] - 1);
    strides[axis] = count;
    count *= view.shape()[axis];
  }
  if (count > spanned / kWorthwhileSaving) return std::nullopt;
  return Packing{strides, count * element_size(view.dtype())};
}

// `view` gives the type and the shape. An axis that is broadcast in the target is copied once.
void copy_elements(const ConstView& view, int axis, const std::byte* source, const Strides& source_strides,
                   std::byte* target, const Strides& target_strides) {
  const std::int64_t size = element_size(view.dtype());
  if (axis == view.rank()) {
    std::memcpy(target, source, size);
    return;
  }
  for (std::int64_t i = 0; i < (target_strides[axis] == 0 ? 1 : view.shape()[axis]); ++i) {
    copy_elements(view, axis + 1, source + i * source_strides[axis] * size, source_strides,
                  target + i * target_strides[axis] * size, target_strides);
  }
}

// A copy is as far from a multiple of 16 as its original, so a misaligned array is refused as it is on the
// CPU.
const std::byte* aligned_down(const std::byte* address) {
  return address - reinterpret_cast<std::uintptr_t>(address) % 16;
}

}  // namespace

Copies::Copies(const char* operation, const Device& device, Views inputs, Views outputs) {
  std::vector<ConstView> views;
  for (const Views& list : {inputs, outputs}) {
    for (const std::optional<ConstView>& view : list) {
      if (view && view->is_on_device()) {
        throw InvalidArgument(std::string(operation) +
                              ": device is given, which is for host arrays, but an array is on a GPU");
      }
      if (view) views.push_back(*view);
    }
  }
  std::vector<Extent> extents;
  const bool may_pack = !is_entangled(views, outputs);
  for (const ConstView& view : views) {
    if (const std::optional<Packing> packing = may_pack ? without_gaps(view) : std::nullopt; !packing) {
      extents.push_back(extent_of(view));
    } else if (packed_of(view) == nullptr) {
      packed_.push_back({view, packing->strides, DeviceBuffer(device, packing->bytes)});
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
    if (view) copy_in(*view);
  }
}

const Copies::Packed* Copies::packed_of(const ConstView& view) const {
  const auto found =
      std::ranges::find_if(packed_, [&](const Packed& each) { return is_same(each.host, view); });
  return found != packed_.end() ? &*found : nullptr;
}

const Copies::Region& Copies::region_of(const ConstView& view) const {
  return *std::ranges::lower_bound(regions_, static_cast<const std::byte*>(view.data()), {}, &Region::end);
}

View Copies::copy_of(const View& view) const {
  if (const Packed* packed = packed_of(view)) {
    return View(packed->buffer.address(), view.dtype(), view.shape(), packed->strides).on_device();
  }
  const Region& region = region_of(view);
  const std::ptrdiff_t offset = static_cast<std::byte*>(view.data()) - region.begin;
  auto* data = static_cast<std::byte*>(region.buffer.address()) + offset;
  return View(data, view.dtype(), view.shape(), view.strides()).on_device();
}

void Copies::copy_in(const ConstView& input) const {
  if (const Packed* packed = packed_of(input)) {
    std::vector<std::byte> bytes(packed->buffer.size_in_bytes());
    copy_elements(input, 0, static_cast<const std::byte*>(input.data()), input.strides(), bytes.data(),
                  packed->strides);
    return packed->buffer.write(bytes.data(), std::ssize(bytes));
  }
  const Extent extent = extent_of(input);
  const Region& region = region_of(input);
  region.buffer.write(extent.begin, extent.end - extent.begin, extent.begin - region.begin);
}

void Copies::copy_back(const ConstView& output) const {
  auto* origin = static_cast<std::byte*>(const_cast<void*>(output.data()));
  if (const Packed* packed = packed_of(output)) {
    std::vector<std::byte> bytes(packed->buffer.size_in_bytes());
    packed->buffer.read(bytes.data(), std::ssize(bytes));
    return copy_elements(output, 0, bytes.data(), packed->strides, origin, output.strides());
  }
  const Extent extent = extent_of(output);
  const Region& region = region_of(output);
  const auto read = [&](std::byte* target) {
    region.buffer.read(target, extent.end - extent.begin, extent.begin - region.begin);
  };
  if (extent.is_dense) return read(const_cast<std::byte*>(extent.begin));
  std::vector<std::byte> bytes(extent.end - extent.begin);
  read(bytes.data());
  copy_elements(output, 0, bytes.data() + (origin - extent.begin), output.strides(), origin,
                output.strides());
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
  } catch (const DeviceError& error) {
    throw DeviceError(std::string(operation_) + ": " + error.what());
  }
}

}  // namespace retrograd::python
