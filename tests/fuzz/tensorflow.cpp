// TensorFlow's operators: any call ends in a status, and float32, which runs on the tuned kernels, agrees
// with float64, which runs on the reference.
#include "retrograd/tensorflow.h"

#include <string>

#include "support.h"

namespace retrograd::fuzz {
namespace {

std::vector<int> as_ints(const Sizes& values) { return {values.begin(), values.end()}; }

class Call {
 public:
  explicit Call(Draw& draw) : is_depthwise_(draw.flip()), executor_(draw.between(1, 7)) {
    Convolution conv(draw);
    if (is_depthwise_) conv.group_inputs = 1;
    const Convolution::Axis& h = conv.height;
    const Convolution::Axis& w = conv.width;
    const bool is_nchw = draw.flip();
    const auto ordered = [&](const Sizes& x) { return is_nchw ? x : Sizes{x[0], x[2], x[3], x[1]}; };
    const auto text = [&](const char* usual) {
      return draw.rarely() ? draw.one_of({"", "SAME", "VALID", "EXPLICIT", "NCHW", "NHWC", "same"}) : usual;
    };

    const bool is_short = !is_depthwise_ && conv.groups == 1 && draw.flip();
    input_sizes_ = as_ints(draw.mostly(is_short ? Sizes{h.input, w.input} : ordered(conv.dx())));
    filter_ = draw.mostly(is_depthwise_ ? Sizes{h.taps, w.taps, conv.groups, conv.group_outputs}
                                        : Sizes{h.taps, w.taps, conv.group_inputs, conv.dy()[1]});
    dy_ = draw.mostly(ordered(conv.dy()));
    strides_ = as_ints(draw.mostly(ordered({1, 1, h.stride, w.stride})));
    dilations_ = as_ints(draw.mostly(ordered({1, 1, h.dilation, w.dilation})));
    Sizes amounts;
    if (conv.is_padded) {
      amounts = {0, 0, h.before, h.after, w.before, w.after};
      amounts.insert(is_nchw ? amounts.begin() : amounts.end(), 2, 0);
    }
    explicit_paddings_ = as_ints(draw.mostly(amounts));
    padding_ = text(conv.is_same ? "SAME" : (conv.is_padded ? "EXPLICIT" : "VALID"));
    format_ = text(is_nchw ? "NCHW" : "NHWC");
  }

  void run() {
    if (!is_affordable()) return;
    const tf::Scope narrow = tf::Scope::NewRootScope().WithExecutor(&executor_);
    const tf::Scope wide = tf::Scope::NewRootScope().WithExecutor(&executor_);
    tf::Tensor actual;
    tf::Tensor expected;
    try {
      const tf::TensorShape filter(filter_);
      const tf::TensorShape dy(dy_);
      actual = evaluate(narrow, integers<float>(filter), integers<float>(dy));
      expected = evaluate(wide, integers<double>(filter), integers<double>(dy));
    } catch (const InvalidArgument& error) {
      return require(std::string_view(error.what()).starts_with("TensorShape: "),
                     "an operator does not throw");
    }

    const tf::Status status = narrow.status();
    require(status.code() == wide.status().code(), "the type does not decide validity", status.message());
    if (status.ok()) return compare(actual, expected);
    require(status.code() == tf::StatusCode::kInvalidArgument, "a small call fails only for its arguments",
            status.message());
    require_named(status.message());
    require(actual.NumElements() == 0, "a refused call has no output");
  }

 private:
  // The sanitizer's operator new aborts where the real one would throw, so only what is small, or past the
  // limit of 2^48 elements, is tried.
  [[nodiscard]] bool is_affordable() const {
    Sizes dx(input_sizes_.begin(), input_sizes_.end());
    if (dx.size() == 2 && dy_.size() == 4 && filter_.size() == 4) dx.insert(dx.end(), {dy_[0], filter_[2]});
    return std::ranges::all_of(std::vector{dx, filter_, dy_}, [](const Sizes& sizes) {
      return element_count(sizes) <= kMostElements || element_count(sizes) > 0x1p48;
    });
  }

  template <class T>
  static tf::Tensor integers(const tf::TensorShape& shape) {
    tf::Tensor tensor(tf::kDataTypeOf<T>, shape);
    int i = 0;
    for (T& value : tensor.flat<T>()) value = static_cast<T>(++i * 37 % 11 - 4);
    return tensor;
  }

  tf::Tensor evaluate(const tf::Scope& scope, const tf::Tensor& filter, const tf::Tensor& dy) {
    return is_depthwise_ ? evaluate_as<tf::DepthwiseConv2dNativeBackpropInput>(scope, filter, dy)
                         : evaluate_as<tf::Conv2DBackpropInput>(scope, filter, dy);
  }

  template <class Operator>
  tf::Tensor evaluate_as(const tf::Scope& scope, const tf::Tensor& filter, const tf::Tensor& dy) {
    const auto sizes = tf::Tensor::Borrow(tf::DT_INT32, {std::ssize(input_sizes_)}, input_sizes_.data());
    const auto attrs =
        Operator::DataFormat(format_).Dilations(dilations_).ExplicitPaddings(explicit_paddings_);
    return Operator(scope, sizes, filter, dy, strides_, padding_, attrs).output.tensor();
  }

  // The sums are integers, so a wrong term shows as 1 or more; Winograd's rounding stays far below that.
  static void compare(const tf::Tensor& actual, const tf::Tensor& expected) {
    require(std::ranges::equal(actual.flat<float>(), expected.flat<double>(),
                               [](double ours, double exact) { return std::abs(ours - exact) < 0.25; }),
            "float32 agrees with float64");
  }

  bool is_depthwise_;
  SerialExecutor executor_;
  Sizes filter_, dy_;
  std::vector<int> input_sizes_, strides_, dilations_, explicit_paddings_;
  std::string padding_, format_;
};

}  // namespace
}  // namespace retrograd::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  retrograd::fuzz::Draw draw(data, size);
  retrograd::fuzz::Call(draw).run();
  return 0;
}
