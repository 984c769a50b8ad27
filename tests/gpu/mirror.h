// The device under test, and copies of the tests' tensors on it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "retrograd/retrograd.h"
#include "support/support.h"

namespace retrograd::test {

// The one that RETROGRAD_TEST_DEVICE names, or else "opencl".
const Device& device();

// The tensor's bytes, gaps included, in a buffer that ends where the tensor does.
class Mirror {
 public:
  explicit Mirror(const Tensor& tensor, const Device& on = device());

  [[nodiscard]] const View& view() const { return view_; }
  operator View() const { return view_; }
  operator ConstView() const { return view_; }

  // Copies the bytes back.
  const Tensor& fetch() const;

 private:
  const Tensor& tensor_;
  std::span<std::byte> bytes_;
  DeviceBuffer buffer_;
  View view_;
};

DeviceBuffer buffer_of(const std::vector<float>& values, const Device& on = device());
std::vector<float> floats_in(const DeviceBuffer& buffer);

// Nothing unless `wanted`.
template <class Viewed>
std::optional<View> view_if(bool wanted, const Viewed& viewed) {
  return wanted ? std::optional(viewed.view()) : std::nullopt;
}

// In any arrangement, with small integers.
Tensor random_input(DType dtype, const Shape& shape, Random& random);
// In any arrangement, and all NaN.
Tensor random_output(DType dtype, const Shape& shape, Random& random);

// Of rank 1 to 8, with up to some `elements` elements, and now and then none.
Shape random_shape(Index elements, Random& random);

}  // namespace retrograd::test
