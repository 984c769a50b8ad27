#include "compat/directml/signature.h"

#include <algorithm>
#include <array>
#include <bit>
#include <string>

namespace retrograd::dml {
namespace {

using compat::fail;

// The core API's limit, on a tensor's elements and on how far its strides reach.
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 48;

Dims widened(const UINT* values, UINT count) {
  std::array<std::int64_t, kMaxRank> wide{};
  std::copy_n(values, count, wide.begin());
  return Dims(std::span(wide).first(count));
}

// Reads the members that decide a buffer's size. `owner` stands before a member's name in messages.
Tensor read_layout(std::string_view operation, const std::string& owner, const DML_BUFFER_TENSOR_DESC& desc) {
  if (desc.DataType != DML_TENSOR_DATA_TYPE_FLOAT32 && desc.DataType != DML_TENSOR_DATA_TYPE_FLOAT16) {
    fail<InvalidType>(operation, owner, "DataType is ", int{desc.DataType},
                      ", but must be FLOAT32 (1) or FLOAT16 (2)");
  }
  if (desc.DimensionCount < 1 || desc.DimensionCount > kMaxRank) {
    fail(operation, owner, "DimensionCount is ", desc.DimensionCount, ", but must be from 1 to ", kMaxRank);
  }
  if (desc.Sizes == nullptr) fail(operation, owner, "Sizes is null");

  Tensor tensor;
  tensor.dtype = desc.DataType == DML_TENSOR_DATA_TYPE_FLOAT32 ? DType::float32 : DType::float16;
  tensor.shape = widened(desc.Sizes, desc.DimensionCount);
  std::uint64_t elements = 1;
  for (const std::uint64_t size : tensor.shape) {
    if (size == 0) fail(operation, owner, "Sizes is ", tensor.shape, ", but no size may be 0");
    if (size > kMaxElements / elements) {
      fail(operation, owner, "Sizes is ", tensor.shape, ", which passes the limit of 2^48 elements");
    }
    elements *= size;
  }

  tensor.strides =
      desc.Strides != nullptr ? widened(desc.Strides, desc.DimensionCount) : packed_strides(tensor.shape);
  std::uint64_t last = 0;
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    const std::uint64_t reach = static_cast<std::uint64_t>(tensor.shape[axis] - 1) * tensor.strides[axis];
    if (reach >= kMaxElements - last) {
      fail(operation, owner, "Strides[", axis, "] is ", tensor.strides[axis],
           ", which passes the limit of 2^48 elements");
    }
    last += reach;
  }
  tensor.bytes = ((last + 1) * element_size(tensor.dtype) + 3) / 4 * 4;
  return tensor;
}

void check_flags(std::string_view operation, const std::string& owner, DML_TENSOR_FLAGS flags,
                 bool is_output) {
  if (flags == DML_TENSOR_FLAG_NONE || (flags == DML_TENSOR_FLAG_OWNED_BY_DML && !is_output)) return;
  fail(operation, owner, "Flags is ", int{flags}, ", but must be NONE (0)",
       is_output ? " for an output" : " or OWNED_BY_DML (1)");
}

template <class Binding>
void check_buffers(std::string_view operation, const char* kind, const std::vector<Tensor>& tensors,
                   std::span<const Binding> bindings) {
  if (bindings.size() != tensors.size()) {
    std::string names;
    for (const Tensor& tensor : tensors) names.append(names.empty() ? "" : ", ").append(tensor.name);
    fail(operation, "the number of bound ", kind, " is ", bindings.size(), ", but must be ", tensors.size(),
         ": ", names);
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (bindings[i].address() == nullptr)
      fail(operation, "the buffer bound to ", tensors[i].name, " is null");
    if (bindings[i].size_in_bytes() < tensors[i].bytes) {
      fail(operation, "the buffer bound to ", tensors[i].name, " has ", bindings[i].size_in_bytes(),
           " bytes, but its TotalTensorSizeInBytes is ", tensors[i].bytes);
    }
  }
}

template <class Binding>
std::uintptr_t address_of(const Binding& binding) {
  return reinterpret_cast<std::uintptr_t>(binding.address());
}

// Whether none of the bound tensors has one of the `bytes` bytes from `start` on.
template <class Binding>
bool all_miss(const std::vector<Tensor>& tensors, std::span<const Binding> bindings, std::uintptr_t start,
              std::uint64_t bytes) {
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    const std::uintptr_t address = address_of(bindings[i]);
    if (address < start ? start - address < tensors[i].bytes : address - start < bytes) return false;
  }
  return true;
}

}  // namespace

std::uint64_t buffer_tensor_size(DML_TENSOR_DATA_TYPE data_type, UINT dimension_count, const UINT* sizes,
                                 const UINT* strides) {
  const DML_BUFFER_TENSOR_DESC desc{data_type, DML_TENSOR_FLAG_NONE, dimension_count, sizes, strides, 0, 0};
  return read_layout("buffer_tensor_size", "", desc).bytes;
}

Tensor Signature::read(const compat::Alias& names, const DML_TENSOR_DESC* desc, bool is_output) {
  const std::string owner = std::string(names.foreign) + "'s ";
  if (desc == nullptr) fail(names.foreign, " is null");
  if (desc->Type != DML_TENSOR_TYPE_BUFFER)
    fail(owner, "Type is ", int{desc->Type}, ", but must be BUFFER (1)");
  if (desc->Desc == nullptr) fail(owner, "Desc is null");
  const auto& buffer = *static_cast<const DML_BUFFER_TENSOR_DESC*>(desc->Desc);

  Tensor tensor = read_layout(operation_, owner, buffer);
  check_flags(operation_, owner, buffer.Flags, is_output);
  if (buffer.TotalTensorSizeInBytes < tensor.bytes) {
    fail(owner, "TotalTensorSizeInBytes is ", buffer.TotalTensorSizeInBytes,
         ", but its sizes and strides need ", tensor.bytes);
  }
  const UINT alignment = buffer.GuaranteedBaseOffsetAlignment;
  if (alignment != 0 && (!std::has_single_bit(alignment) || alignment < element_size(tensor.dtype))) {
    fail(owner, "GuaranteedBaseOffsetAlignment is ", alignment,
         ", but must be 0, or a power of two no smaller than an element");
  }

  const Tensor& first = inputs_.empty() ? tensor : inputs_.front();
  if (tensor.dtype != first.dtype) {
    fail<InvalidType>(owner, "DataType is ", tensor.dtype, ", but ", first.name, "'s is ", first.dtype);
  }
  if (tensor.shape.rank() != first.shape.rank()) {
    fail(owner, "DimensionCount is ", tensor.shape.rank(), ", but ", first.name, "'s is ",
         first.shape.rank());
  }
  tensor.name = names.foreign;
  tensor.bytes = buffer.TotalTensorSizeInBytes;
  add_alias(names);
  return tensor;
}

Tensor Signature::add_input(const compat::Alias& names, const DML_TENSOR_DESC* desc) {
  return inputs_.emplace_back(read(names, desc, false));
}

Tensor Signature::add_output(const compat::Alias& names, const DML_TENSOR_DESC* desc) {
  const Tensor tensor = read(names, desc, true);
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) {
      fail(tensor.name, "'s Strides[", axis, "] is 0, but an output cannot be broadcast");
    }
  }
  return outputs_.emplace_back(tensor);
}

void Signature::check_same_sizes(const Tensor& tensor, const Tensor& model) const {
  if (tensor.shape != model.shape) {
    fail(tensor.name, "'s Sizes is ", tensor.shape, ", but ", model.name, "'s is ", model.shape);
  }
}

void Signature::check_bindings(std::span<const InputBinding> inputs,
                               std::span<const OutputBinding> outputs) const {
  check_buffers(operation_, "inputs", inputs_, inputs);
  check_buffers(operation_, "outputs", outputs_, outputs);
}

bool Bound::is_plain() const {
  const std::uintptr_t low_bits = element_size(signature_->inputs().front().dtype) - 1;
  const auto is_usable = [low_bits](const auto& binding) {
    return !binding.is_on_device() && (address_of(binding) & low_bits) == 0;
  };
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::uintptr_t start = address_of(outputs_[i]);
    const std::uint64_t bytes = signature_->outputs()[i].bytes;
    if (!all_miss(signature_->inputs(), inputs_, start, bytes)) return false;
    if (!all_miss(signature_->outputs(), outputs_.first(i), start, bytes)) return false;
  }
  return std::all_of(inputs_.begin(), inputs_.end(), is_usable) &&
         std::all_of(outputs_.begin(), outputs_.end(), is_usable);
}

}  // namespace retrograd::dml
