// A DML_TENSOR_DESC together with the memory that it points to.
#pragma once

#include <utility>
#include <vector>

#include "retrograd/directml.h"

namespace retrograd::test {

struct DmlTensor {
  explicit DmlTensor(std::vector<UINT> given_sizes, std::vector<UINT> given_strides = {},
                     DML_TENSOR_DATA_TYPE type = DML_TENSOR_DATA_TYPE_FLOAT32)
      : sizes(std::move(given_sizes)), strides(std::move(given_strides)) {
    buffer.DataType = type;
    buffer.DimensionCount = static_cast<UINT>(sizes.size());
    buffer.Sizes = sizes.data();
    buffer.Strides = strides.empty() ? nullptr : strides.data();
    buffer.TotalTensorSizeInBytes =
        dml::buffer_tensor_size(type, buffer.DimensionCount, buffer.Sizes, buffer.Strides);
  }
  DmlTensor(const DmlTensor&) = delete;
  DmlTensor& operator=(const DmlTensor&) = delete;
  ~DmlTensor() = default;

  std::vector<UINT> sizes;
  std::vector<UINT> strides;
  DML_BUFFER_TENSOR_DESC buffer{};
  DML_TENSOR_DESC desc{DML_TENSOR_TYPE_BUFFER, &buffer};
};

}  // namespace retrograd::test
