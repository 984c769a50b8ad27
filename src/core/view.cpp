#include "retrograd/view.h"

#include "core/index.h"
#include "core/text.h"
#include "retrograd/error.h"

namespace retrograd {

Dims::Dims(std::span<const std::int64_t> values) : rank_(static_cast<int>(values.size())) {
  if (values.size() > kMaxRank) {
    throw InvalidArgument(concat("Dims: ", values.size(), " axes, but the limit is ", kMaxRank));
  }
  std::copy(values.begin(), values.end(), values_.begin());
}

Strides packed_strides(const Shape& shape, Layout layout) {
  if (!checked_element_count(shape)) {
    throw InvalidArgument(
        concat("packed_strides: shape ", shape, " has a negative size or more than 2^48 elements"));
  }
  const bool channels_last = layout == Layout::channels_last && shape.rank() > 2;
  Strides strides = shape;
  Index next = 1;
  const auto place = [&](int axis) {
    strides[axis] = next;
    next *= std::max<Index>(shape[axis], 1);
  };
  if (channels_last) place(1);
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) place(axis);
  }
  return strides;
}

std::string to_string(DType dtype) {
  switch (dtype) {
    case DType::float32:
      return "float32";
    case DType::float16:
      return "float16";
    case DType::bfloat16:
      return "bfloat16";
    case DType::float64:
      return "float64";
  }
  return "type " + std::to_string(static_cast<int>(dtype));
}

std::string to_string(const Dims& dims) {
  std::string text;
  for (const Index value : dims) text += concat(text.empty() ? "" : "x", value);
  return text.empty() ? "a scalar" : text;
}

}  // namespace retrograd
