// DirectML's descriptors: any call runs or throws InvalidArgument, and keeps the promises of Memory::check.
#include "retrograd/directml.h"

#include "support.h"

namespace retrograd::fuzz {
namespace {

class Call {
 public:
  explicit Call(Draw& draw)
      : draw_(draw), type_(draw.one_of({DML_TENSOR_DATA_TYPE_FLOAT32, DML_TENSOR_DATA_TYPE_FLOAT16})) {}

  void run() {
    const auto describe =
        draw_.one_of({&Call::relu, &Call::batch_norm, &Call::resample, &Call::clip, &Call::pool});
    DML_OPERATOR_DESC desc = (this->*describe)();
    // Compiling a resample takes time and memory by the length of its axes, up to their limit.
    if (describe == &Call::resample && has_long_axis_) return;
    // Another operator's type would misdescribe the memory.
    if (draw_.rarely()) desc.Type = DML_OPERATOR_TYPE{draw_.between(-100, 100)};
    desc.Desc = draw_.mostly(desc.Desc);
    if (draw_.rarely()) inputs_.pop_back();
    if (draw_.rarely()) outputs_.push_back(outputs_.back());

    const auto rounding = ResampleRounding{draw_.mostly<std::uint8_t>(draw_.between(0, 3))};
    SerialExecutor executor(draw_.between(1, 7));
    try {
      dml::CompiledOperator(desc, {.nearest_rounding = rounding, .tensorflow_directml = draw_.flip()})
          .execute(inputs_, outputs_, {.executor = &executor});
      memory_.check(true);
    } catch (const InvalidArgument& error) {
      require_named(error.what());
      memory_.check(false);
    }
  }

 private:
  template <class Enum>
  Enum mostly(Enum usual) {
    return Enum{draw_.mostly<int>(usual)};
  }

  static Sizes as_uints(Sizes values) {
    for (std::int64_t& value : values) value = static_cast<UINT>(value);
    return values;
  }

  // Describes a tensor, and binds a buffer to it.
  const DML_TENSOR_DESC* tensor(const Sizes& usual, bool is_output = false) {
    const Sizes sizes = as_uints(draw_.mostly(usual));
    for (const std::int64_t size : sizes) has_long_axis_ |= size > 1 << 14 && size <= 1 << 27;
    Sizes strides = draw_.flip() ? draw_.strides(sizes, is_output) : Sizes();
    for (std::int64_t& stride : strides) stride = draw_.mostly(static_cast<UINT>(stride));

    const DML_TENSOR_DATA_TYPE type = mostly(type_);
    const Memory::Block block =
        memory_.allocate(sizes, strides, type == DML_TENSOR_DATA_TYPE_FLOAT16 ? 2 : 4, is_output, 4);
    const std::uint64_t bound = std::min(block.bytes, draw_.mostly(block.bytes));
    if (is_output) {
      outputs_.emplace_back(draw_.mostly(block.origin), bound);
    } else {
      inputs_.emplace_back(draw_.mostly(block.origin), bound);
    }

    const DML_BUFFER_TENSOR_DESC buffer{
        .DataType = type,
        .Flags = mostly(DML_TENSOR_FLAG_NONE),
        .DimensionCount = static_cast<UINT>(sizes.size()),
        .Sizes = draw_.mostly(draw_.keep<UINT>(sizes)),
        .Strides = draw_.keep<UINT>(strides),
        .TotalTensorSizeInBytes = draw_.mostly(block.origin != nullptr ? block.bytes : ~UINT64{0}),
        .GuaranteedBaseOffsetAlignment = draw_.mostly(0U)};
    return draw_.mostly(kept(DML_TENSOR_DESC{mostly(DML_TENSOR_TYPE_BUFFER), draw_.mostly(kept(buffer))}));
  }

  template <class Desc>
  const Desc* kept(const Desc& desc) {
    return draw_.keep<Desc>({desc});
  }

  DML_OPERATOR_DESC relu() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
    return {DML_OPERATOR_ACTIVATION_RELU_GRAD,
            kept(DML_ACTIVATION_RELU_GRAD_OPERATOR_DESC{tensor(shape), tensor(shape), tensor(shape, true)})};
  }

  DML_OPERATOR_DESC batch_norm() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
    const Sizes mean = draw_.narrowed(shape);
    return {DML_OPERATOR_BATCH_NORMALIZATION_GRAD,
            kept(DML_BATCH_NORMALIZATION_GRAD_OPERATOR_DESC{
                tensor(shape), tensor(shape), tensor(mean), tensor(mean), tensor(mean), tensor(shape, true),
                tensor(mean, true), tensor(mean, true), draw_.mostly(1e-5F)})};
  }

  DML_OPERATOR_DESC resample() {
    const bool names_rounding = draw_.flip();
    const int rank = names_rounding ? draw_.between(1, 4) : 4;
    const DML_TENSOR_DESC* dy = tensor(draw_.shape(rank));
    const DML_TENSOR_DESC* dx = tensor(draw_.shape(rank), true);
    const auto mode = mostly(DML_INTERPOLATION_MODE{draw_.between(0, 1)});
    const auto count = draw_.mostly<UINT>(rank);
    const auto per_axis = [&](int low) {
      std::vector<FLOAT> values(std::min(count, 16U));
      for (FLOAT& value : values) value = draw_.mostly(static_cast<FLOAT>(draw_.between(low, 24)) / 8);
      return draw_.mostly(draw_.keep<FLOAT>(values));
    };
    if (!names_rounding) {
      return {DML_OPERATOR_RESAMPLE_GRAD, kept(DML_RESAMPLE_GRAD_OPERATOR_DESC{
                                              dy, dx, mode, count, per_axis(1), per_axis(-8), per_axis(-8)})};
    }
    const auto direction = mostly(DML_AXIS_DIRECTION{draw_.between(0, 1)});
    return {DML_OPERATOR_RESAMPLE_GRAD1,
            kept(DML_RESAMPLE_GRAD1_OPERATOR_DESC{dy, dx, mode, direction, count, per_axis(1), per_axis(-8),
                                                  per_axis(-8)})};
  }

  DML_OPERATOR_DESC clip() {
    const Sizes shape = draw_.shape(draw_.between(1, 8));
    return {DML_OPERATOR_ELEMENT_WISE_CLIP_GRAD,
            kept(DML_ELEMENT_WISE_CLIP_GRAD_OPERATOR_DESC{tensor(shape), tensor(shape), tensor(shape, true),
                                                          draw_.mostly(0.F), draw_.mostly(6.F)})};
  }

  // A window moves as a filter does.
  DML_OPERATOR_DESC pool() {
    Convolution conv(draw_);
    conv.group_outputs = conv.group_inputs;
    const auto count = draw_.mostly(2U);
    using Axis = Convolution::Axis;
    const auto pair = [&](std::int64_t Axis::*member) {
      std::vector<UINT> values = {draw_.mostly(static_cast<UINT>(conv.height.*member)),
                                  draw_.mostly(static_cast<UINT>(conv.width.*member))};
      values.resize(std::min(count, 16U), 1);
      return draw_.mostly(draw_.keep<UINT>(values));
    };
    if (draw_.flip()) {
      return {DML_OPERATOR_AVERAGE_POOLING_GRAD,
              kept(DML_AVERAGE_POOLING_GRAD_OPERATOR_DESC{
                  tensor(conv.dy()), tensor(conv.dx(), true), count, pair(&Axis::stride), pair(&Axis::taps),
                  pair(&Axis::before), pair(&Axis::after), draw_.mostly(draw_.between(0, 1))})};
    }
    return {DML_OPERATOR_MAX_POOLING_GRAD,
            kept(DML_MAX_POOLING_GRAD_OPERATOR_DESC{
                tensor(conv.dx()), tensor(conv.dy()), tensor(conv.dx(), true), count, pair(&Axis::stride),
                pair(&Axis::taps), pair(&Axis::before), pair(&Axis::after), pair(&Axis::dilation)})};
  }

  Draw& draw_;
  DML_TENSOR_DATA_TYPE type_;
  Memory memory_;
  bool has_long_axis_ = false;
  std::vector<dml::InputBinding> inputs_;
  std::vector<dml::OutputBinding> outputs_;
};

}  // namespace
}  // namespace retrograd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  retrograd::fuzz::Draw draw(data, size);
  retrograd::fuzz::Call(draw).run();
  return 0;
}
