// The tensors of one operator. Compiling reads and checks each DML_TENSOR_DESC once; executing only has to
// compare a buffer's size and put its address into a view.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "compat/message.h"
#include "retrograd/directml.h"

namespace retrograd::dml {

struct Tensor {
  std::string_view name;
  DType dtype = DType::float32;
  Shape shape;
  Strides strides;
  std::uint64_t bytes = 0;

  [[nodiscard]] View layout() const { return {nullptr, dtype, shape, strides}; }
};

class Signature {
 public:
  explicit Signature(std::string_view operation) : operation_(operation) {}

  template <class Error = InvalidArgument, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    compat::fail<Error>(operation_, parts...);
  }

  // Call these in the order of the descriptor's members. Each tensor must have the first one's type and rank.
  Tensor add_input(const compat::Alias& names, const DML_TENSOR_DESC* desc);
  Tensor add_output(const compat::Alias& names, const DML_TENSOR_DESC* desc);
  // For a member that is no tensor.
  void add_alias(const compat::Alias& names) { aliases_.push_back(names); }

  void check_same_sizes(const Tensor& tensor, const Tensor& model) const;
  void check_bindings(std::span<const InputBinding> inputs, std::span<const OutputBinding> outputs) const;

  // Runs a call of the core API, whose errors then name the descriptor's members.
  template <class Call>
  auto call(const Call& native) const {
    try {
      return native();
    } catch (const InvalidArgument& error) {
      compat::rethrow_as(operation_, error, aliases_);
    }
  }

  [[nodiscard]] const std::vector<Tensor>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  Tensor read(const compat::Alias& names, const DML_TENSOR_DESC* desc, bool is_output);

  std::string_view operation_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<compat::Alias> aliases_;
};

// The checked buffers of one execution, as views.
class Bound {
 public:
  Bound(const Signature& signature, std::span<const InputBinding> inputs,
        std::span<const OutputBinding> outputs)
      : signature_(&signature), inputs_(inputs), outputs_(outputs) {
    signature.check_bindings(inputs, outputs);
  }

  // Whether every buffer is aligned host memory, and no output's meets another. The core API would then find
  // no fault that compiling did not.
  [[nodiscard]] bool is_plain() const;

  [[nodiscard]] const void* input_address(std::size_t i) const { return inputs_[i].address(); }
  [[nodiscard]] void* output_address(std::size_t i) const { return outputs_[i].address(); }
  [[nodiscard]] ConstView input(std::size_t i) const { return view(signature_->inputs()[i], inputs_[i]); }
  [[nodiscard]] View output(std::size_t i) const { return view(signature_->outputs()[i], outputs_[i]); }

 private:
  template <class Void>
  static BasicView<Void> view(const Tensor& tensor, const BasicBinding<Void>& binding) {
    const BasicView<Void> view(binding.address(), tensor.dtype, tensor.shape, tensor.strides);
    return binding.is_on_device() ? view.on_device() : view;
  }

  const Signature* signature_;
  std::span<const InputBinding> inputs_;
  std::span<const OutputBinding> outputs_;
};

}  // namespace retrograd::dml
