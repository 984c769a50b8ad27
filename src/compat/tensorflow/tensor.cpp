#include <algorithm>
#include <cstring>
#include <functional>
#include <new>
#include <numeric>

#include "compat/message.h"
#include "compat/tensorflow/translation.h"
#include "retrograd/tensorflow_types.h"

namespace retrograd::tf {
namespace {

using compat::fail;

constexpr std::align_val_t kAlignment{64};

std::size_t size_of(DataType dtype) {
  if (dtype == DT_HALF || dtype == DT_BFLOAT16) return 2;
  if (dtype == DT_FLOAT || dtype == DT_INT32) return 4;
  if (dtype != DT_DOUBLE) fail<InvalidType>("Tensor", "dtype has the unknown value ", int{dtype});
  return 8;
}

Status invalid(const std::string& message) { return {StatusCode::kInvalidArgument, "Input: " + message}; }

std::string described(const Tensor& tensor) {
  return to_string(tensor.shape().dim_sizes()) + " of " + name_of(tensor.dtype());
}

template <class To>
void convert(const Tensor& from, Flat<To> to) {
  const auto copy = [&](const auto& values) {
    std::transform(values.begin(), values.end(), to.begin(),
                   [](auto value) { return static_cast<To>(value); });
  };
  if (from.dtype() == DT_INT32) return copy(from.flat<std::int32_t>());
  from.dtype() == DT_FLOAT ? copy(from.flat<float>()) : copy(from.flat<double>());
}

}  // namespace

Shape TensorShape::checked(std::span<const std::int64_t> sizes) {
  try {
    const Shape shape(sizes);
    packed_strides(shape);
    return shape;
  } catch (const InvalidArgument& error) {
    compat::rethrow_as("TensorShape", error, {});
  }
}

std::int64_t TensorShape::dim_size(int axis) const {
  if (axis < 0 || axis >= dims()) fail("TensorShape", "axis is ", axis, ", but the shape is ", sizes_);
  return sizes_[axis];
}

std::int64_t TensorShape::num_elements() const {
  return std::accumulate(sizes_.begin(), sizes_.end(), std::int64_t{1}, std::multiplies());
}

Tensor::Tensor(DataType dtype, const TensorShape& shape) : dtype_(dtype), shape_(shape) {
  data_.reset(operator new(TotalBytes(), kAlignment), [](void* data) { operator delete(data, kAlignment); });
}

Tensor Tensor::Borrow(DataType dtype, const TensorShape& shape, void* data) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = shape;
  if (tensor.TotalBytes() > 0 && data == nullptr)
    fail("Tensor", "data is null, but the shape is ", shape.dim_sizes());
  tensor.data_ = {std::shared_ptr<void>(), data};
  return tensor;
}

std::size_t Tensor::TotalBytes() const { return NumElements() * size_of(dtype_); }

void* Tensor::data_as(DataType dtype) const {
  if (dtype != dtype_)
    fail<InvalidType>("Tensor", "flat asks for ", name_of(dtype), " from ", described(*this));
  return data();
}

Input::Initializer::Initializer(DataType dtype, const void* values, std::int64_t count,
                                const TensorShape& shape) {
  if (count != shape.num_elements()) {
    status =
        invalid(std::to_string(count) + " values are given for the shape " + to_string(shape.dim_sizes()));
    return;
  }
  tensor = Tensor(dtype, shape);
  if (count > 0) std::memcpy(tensor.data(), values, tensor.TotalBytes());
}

Input::Initializer::Initializer(std::initializer_list<Initializer> parts) {
  if (parts.size() == 0) return;
  const Tensor& first = parts.begin()->tensor;
  for (const Initializer& part : parts) {
    status = part.status;
    if (status.ok() && (part.tensor.dtype() != first.dtype() || part.tensor.shape() != first.shape())) {
      status = invalid("one list holds both " + described(first) + " and " + described(part.tensor));
    }
    if (!status.ok()) return;
  }
  if (first.dims() == kMaxRank) {
    status = invalid("lists are nested more than " + std::to_string(kMaxRank) + " deep");
    return;
  }

  std::vector<std::int64_t> sizes(first.shape().dim_sizes().begin(), first.shape().dim_sizes().end());
  sizes.insert(sizes.begin(), std::ssize(parts));
  tensor = Tensor(first.dtype(), TensorShape(sizes));
  auto* next = static_cast<std::byte*>(tensor.data());
  for (const Initializer& part : parts) {
    next = std::copy_n(static_cast<const std::byte*>(part.tensor.data()), first.TotalBytes(), next);
  }
}

Input::Initializer Input::Initializer::cast(DataType dtype) const {
  if (!status.ok() || dtype == tensor.dtype()) return *this;
  Initializer result(Tensor(dtype, tensor.shape()));
  if (tensor.NumElements() == 0) return result;
  if (size_of(tensor.dtype()) == 2 || (dtype != DT_FLOAT && dtype != DT_DOUBLE)) {
    result.status = invalid(described(tensor) + " cannot be converted to " + name_of(dtype));
    result.tensor = {};
  } else if (dtype == DT_FLOAT) {
    convert(tensor, result.tensor.flat<float>());
  } else {
    convert(tensor, result.tensor.flat<double>());
  }
  return result;
}

}  // namespace retrograd::tf
