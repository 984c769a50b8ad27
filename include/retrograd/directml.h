// DirectML's gradient operators on any platform: compile a descriptor once, then execute it on buffers.
//
//   const retrograd::dml::CompiledOperator relu({DML_OPERATOR_ACTIVATION_RELU_GRAD, &desc});
//   relu.execute({x, dy}, {dx});
//
// A fault throws InvalidArgument, which names the member of the descriptor.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>

#include "retrograd/device.h"
#include "retrograd/directml_types.h"
#include "retrograd/error.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/resample.h"

namespace retrograd::dml {

/// The least TotalTensorSizeInBytes, as DMLCalcBufferTensorSize gives it. Null strides are packed.
RETROGRAD_API std::uint64_t buffer_tensor_size(DML_TENSOR_DATA_TYPE data_type, UINT dimension_count,
                                               const UINT* sizes, const UINT* strides = nullptr);

/// Memory for one tensor, of at least its TotalTensorSizeInBytes. Use it as InputBinding or OutputBinding.
template <class Void>
class BasicBinding {
 public:
  BasicBinding(Void* data, std::uint64_t size_in_bytes) : data_(data), size_in_bytes_(size_in_bytes) {}

  /// The whole of a vector, an array or a span.
  template <class Range>
  requires std::convertible_to<decltype(std::data(std::declval<Range&>())), Void*> BasicBinding(
      Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): a binding is no range.
      : BasicBinding(std::data(range), std::size(range) * sizeof(*std::data(range))) {}

  /// The whole of a GPU's buffer.
  BasicBinding(const DeviceBuffer& buffer)
      : data_(buffer.address()), size_in_bytes_(buffer.size_in_bytes()), is_on_device_(true) {}

  /// The same binding, of a GPU's memory: a CUDA pointer, or an address inside a DeviceBuffer.
  [[nodiscard]] BasicBinding on_device() const {
    BasicBinding binding = *this;
    binding.is_on_device_ = true;
    return binding;
  }

  [[nodiscard]] bool is_on_device() const { return is_on_device_; }
  [[nodiscard]] Void* address() const { return data_; }
  [[nodiscard]] std::uint64_t size_in_bytes() const { return size_in_bytes_; }

 private:
  Void* data_;
  std::uint64_t size_in_bytes_;
  bool is_on_device_ = false;
};

using InputBinding = BasicBinding<const void>;
using OutputBinding = BasicBinding<void>;

struct CompileOptions {
  /// For RESAMPLE_GRAD in nearest-neighbor mode. The example in DirectML's manual needs ties to round down;
  /// code that was written against a driver may expect half_up.
  ResampleRounding nearest_rounding = ResampleRounding::half_down;
  /// Reads RESAMPLE_GRAD as Microsoft's tensorflow-directml-plugin writes it: InputPixelOffsets and
  /// OutputPixelOffsets change places, and a `nearest_rounding` of half_down becomes half_up.
  bool tensorflow_directml = false;
};

struct ExecuteOptions {
  /// Null is the default executor.
  Executor* executor = nullptr;
  /// The GPU whose memory all the bindings are of. Null is the CPU.
  const Device* device = nullptr;
};

/// Holds its own copy of what the descriptor said. It is immutable, cheap to copy, and may be executed from
/// many threads at once.
class RETROGRAD_API CompiledOperator {
 public:
  explicit CompiledOperator(const DML_OPERATOR_DESC& desc, const CompileOptions& options = {});
  // No moves, so that an operator is never empty.
  CompiledOperator(const CompiledOperator&) = default;
  CompiledOperator& operator=(const CompiledOperator&) = default;
  ~CompiledOperator() = default;

  /// Inputs and outputs are each bound in the order of the descriptor's members.
  void execute(std::span<const InputBinding> inputs, std::span<const OutputBinding> outputs,
               const ExecuteOptions& options = {}) const;
  void execute(std::initializer_list<InputBinding> inputs, std::initializer_list<OutputBinding> outputs,
               const ExecuteOptions& options = {}) const {
    execute(std::span(inputs.begin(), inputs.size()), std::span(outputs.begin(), outputs.size()), options);
  }

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace retrograd::dml
