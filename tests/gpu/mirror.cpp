#include "mirror.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

namespace retrograd::test {
namespace {

// From the last multiple of 16 before the tensor, so that the copy is aligned as the original is.
std::span<std::byte> bytes_of(const View& view) {
  auto* begin = static_cast<std::byte*>(view.data());
  if (element_count(view.shape()) == 0) return {begin, begin};
  std::byte* end = begin + element_size(view.dtype());
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Index reach = (view.shape()[axis] - 1) * view.strides()[axis] * element_size(view.dtype());
    (reach < 0 ? begin : end) += reach;
  }
  return {begin - reinterpret_cast<std::uintptr_t>(begin) % 16, end};
}

}  // namespace

const Device& device() {
  const char* name = std::getenv("RETROGRAD_TEST_DEVICE");
  static const Device kDevice(name != nullptr ? name : "opencl");
  return kDevice;
}

Mirror::Mirror(const Tensor& tensor, const Device& on)
    : tensor_(tensor), bytes_(bytes_of(tensor.view())), buffer_(on, std::ssize(bytes_)) {
  buffer_.write(bytes_.data(), std::ssize(bytes_));
  const Index origin = static_cast<std::byte*>(tensor.view().data()) - bytes_.data();
  view_ = View(static_cast<std::byte*>(buffer_.address()) + origin, tensor.dtype(), tensor.shape(),
               tensor.view().strides())
              .on_device();
}

const Tensor& Mirror::fetch() const {
  buffer_.read(bytes_.data(), std::ssize(bytes_));
  return tensor_;
}

DeviceBuffer buffer_of(const std::vector<float>& values, const Device& on) {
  const DeviceBuffer buffer(on, std::ssize(values) * Index{sizeof(float)});
  buffer.write(values.data(), buffer.size_in_bytes());
  return buffer;
}

std::vector<float> floats_in(const DeviceBuffer& buffer) {
  std::vector<float> values(buffer.size_in_bytes() / sizeof(float));
  buffer.read(values.data(), buffer.size_in_bytes());
  return values;
}

Tensor random_input(DType dtype, const Shape& shape, Random& random) {
  Tensor tensor(dtype, shape, any_input_arrangement(random), random);
  tensor.fill_integers(random);
  return tensor;
}

Tensor random_output(DType dtype, const Shape& shape, Random& random) {
  return {dtype, shape, any_output_arrangement(random), random};
}

Shape random_shape(Index elements, Random& random) {
  std::vector<Index> sizes(random.pick({1, 2, 3, 4, 4, 4, 5, 8}));
  for (Index& size : sizes) {
    size = random.between(1, std::clamp<Index>(elements, 1, random.pick({3, 9, 70, 3000})));
    elements /= size;
  }
  std::swap(sizes.front(), sizes[random.between(0, std::ssize(sizes) - 1)]);
  if (random.chance(0.04)) sizes[random.between(0, std::ssize(sizes) - 1)] = 0;
  return Shape(sizes);
}

}  // namespace retrograd::test
