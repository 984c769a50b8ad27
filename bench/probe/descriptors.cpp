// Small calls from C++, through a compiled DirectML descriptor and through the core API. Each function
// repeats one call on `slots`: arrays of 64 floats in a row, the inputs first and then the outputs.
#include <array>

#include "retrograd/batch_norm.h"
#include "retrograd/directml.h"
#include "retrograd/export.h"
#include "retrograd/relu.h"
#include "retrograd/resample.h"

namespace retrograd {
namespace {

using Slot = std::array<float, 64>;

// One float32 tensor of four channels, as each API describes it.
class Tensor {
 public:
  explicit Tensor(UINT side) : sizes_{1, 4, side, side}, shape_{1, 4, side, side} {}
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;
  ~Tensor() = default;

  [[nodiscard]] const DML_TENSOR_DESC* desc() const { return &desc_; }
  [[nodiscard]] View view(Slot& slot) const { return {slot.data(), shape_}; }

 private:
  std::array<UINT, 4> sizes_;
  Shape shape_;
  DML_BUFFER_TENSOR_DESC buffer_{
      DML_TENSOR_DATA_TYPE_FLOAT32, DML_TENSOR_FLAG_NONE, 4, sizes_.data(), nullptr, sizeof(Slot), 0};
  DML_TENSOR_DESC desc_{DML_TENSOR_TYPE_BUFFER, &buffer_};
};

template <class Call>
void repeat(int calls, const Call& call) {
  for (int i = 0; i < calls; ++i) call();
}

}  // namespace

extern "C" RETROGRAD_API void probe_relu(bool as_descriptor, int calls, Slot* slots) {
  const Tensor data(4);
  if (as_descriptor) {
    const DML_ACTIVATION_RELU_GRAD_OPERATOR_DESC desc{data.desc(), data.desc(), data.desc()};
    const dml::CompiledOperator compiled({DML_OPERATOR_ACTIVATION_RELU_GRAD, &desc});
    return repeat(calls, [&] { compiled.execute({slots[0], slots[1]}, {slots[2]}); });
  }
  const ConstView x = data.view(slots[0]);
  const ConstView dy = data.view(slots[1]);
  const View dx = data.view(slots[2]);
  repeat(calls, [&] { relu_grad(dy, x, dx); });
}

extern "C" RETROGRAD_API void probe_batch_norm(bool as_descriptor, int calls, Slot* slots) {
  const Tensor data(4);
  const Tensor channels(1);
  if (as_descriptor) {
    const DML_TENSOR_DESC* const each = channels.desc();
    const DML_BATCH_NORMALIZATION_GRAD_OPERATOR_DESC desc{data.desc(), data.desc(), each, each, each,
                                                          data.desc(), each,        each, 1e-5F};
    const dml::CompiledOperator compiled({DML_OPERATOR_BATCH_NORMALIZATION_GRAD, &desc});
    return repeat(calls, [&] {
      compiled.execute({slots[0], slots[1], slots[2], slots[3], slots[4]}, {slots[5], slots[6], slots[7]});
    });
  }
  const ConstView x = data.view(slots[0]);
  const ConstView dy = data.view(slots[1]);
  const BatchNormParameters parameters{channels.view(slots[2]), channels.view(slots[3]),
                                       channels.view(slots[4])};
  const BatchNormGradients gradients{data.view(slots[5]), channels.view(slots[6]), channels.view(slots[7])};
  repeat(calls, [&] { batch_norm_grad(dy, x, parameters, gradients); });
}

extern "C" RETROGRAD_API void probe_resample(bool as_descriptor, int calls, Slot* slots) {
  const Tensor large(4);
  const Tensor small(2);
  if (as_descriptor) {
    const std::array scales{1.0F, 1.0F, 2.0F, 2.0F};
    const std::array input_offsets{0.5F, 0.5F, 0.5F, 0.5F};
    const std::array output_offsets{-0.5F, -0.5F, -0.5F, -0.5F};
    const DML_RESAMPLE_GRAD_OPERATOR_DESC desc{
        large.desc(),  small.desc(),         DML_INTERPOLATION_MODE_LINEAR, 4,
        scales.data(), input_offsets.data(), output_offsets.data()};
    const dml::CompiledOperator compiled({DML_OPERATOR_RESAMPLE_GRAD, &desc});
    return repeat(calls, [&] { compiled.execute({slots[0]}, {slots[1]}); });
  }
  const ConstView dy = large.view(slots[0]);
  const View dx = small.view(slots[1]);
  const ResampleOptions options{.mode = ResampleMode::linear};
  repeat(calls, [&] { resample_grad(dy, dx, options); });
}

}  // namespace retrograd
