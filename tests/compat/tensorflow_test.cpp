// The C++ surface. The operators' values and rules are compared with TensorFlow's in tests/python.
#include "retrograd/tensorflow.h"

#include <array>
#include <sstream>

#include "support.h"

namespace retrograd::test {
namespace {

using tf::Conv2DBackpropInput;
using tf::DepthwiseConv2dNativeBackpropInput;
using tf::Input;
using tf::Scope;
using tf::Tensor;
using tf::TensorShape;

Floats values_of(const tf::Output& output) {
  const auto flat = output.tensor().flat<float>();
  return {flat.begin(), flat.end()};
}

class TensorFlowStyle : public testing::Test {
 protected:
  Scope root_ = Scope::NewRootScope();
  tf::Output filter_ = tf::Const(root_, {3.F, 4.F}, {1, 2, 1, 1});
  tf::Output dy_ = tf::Const(root_, {1.F, 2.F}, {1, 1, 2, 1});
};

TEST_F(TensorFlowStyle, OneOperatorFeedsTheNext) {
  const Conv2DBackpropInput first(root_, {1, 1, 3, 1}, filter_, dy_, {1, 1, 1, 1}, "VALID");
  const tf::Output second =
      tf::ops::DepthwiseConv2dNativeBackpropInput(root_, {1, 1, 4, 1}, filter_, first, {1, 1, 1, 1}, "VALID");
  ASSERT_EQ(root_.status().ToString(), "OK");
  EXPECT_EQ(values_of(first), (Floats{3, 10, 8}));
  EXPECT_EQ(values_of(second), (Floats{9, 42, 64, 32}));
  EXPECT_EQ(second.tensor().shape(), (TensorShape{1, 1, 4, 1}));
  EXPECT_EQ(second.type(), tf::DT_FLOAT);
  EXPECT_STREQ(Conv2DBackpropInput::OP_NAME, "Conv2DBackpropInput");
  EXPECT_STREQ(DepthwiseConv2dNativeBackpropInput::OP_NAME, "DepthwiseConv2dNativeBackpropInput");
}

TEST_F(TensorFlowStyle, AttributesChainAndOutliveTheirLists) {
  const Conv2DBackpropInput::Attrs attrs = Conv2DBackpropInput::UseCudnnOnGpu(false)
                                               .DataFormat(std::string("NCHW"))
                                               .Dilations(std::array{1, 1, 1, 2})
                                               .ExplicitPaddings({0, 0, 0, 0, 0, 0, 1, 0});
  EXPECT_FALSE(attrs.use_cudnn_on_gpu_);
  EXPECT_EQ(attrs.DataFormat("NHWC").data_format_, "NHWC");
  const Conv2DBackpropInput dx(root_, {1, 3}, filter_, {{{{1.F, 2.F}}}}, std::vector{1, 1, 1, 1}, "EXPLICIT",
                               attrs);
  ASSERT_EQ(root_.status().ToString(), "OK");
  EXPECT_EQ(values_of(dx), (Floats{6, 4, 8}));
}

TEST_F(TensorFlowStyle, ConstConvertsToTheTypeThatItNames) {
  EXPECT_EQ(values_of(tf::Const<float>(root_, {{1, 2}, {3, 4}})), (Floats{1, 2, 3, 4}));
  EXPECT_EQ(values_of(tf::Const<float>(root_, {0.5, 1.5})), (Floats{0.5, 1.5}));
  EXPECT_EQ(tf::Const<double>(root_, {0.5F}).tensor().flat<double>()(0), 0.5);
  EXPECT_EQ(tf::Const<tf::int32>(root_, {7, 8}).tensor().flat<tf::int32>()(1), 8);
  ASSERT_TRUE(root_.ok());
  EXPECT_EQ(tf::Const<tf::int32>(root_, {0.5, 1.5}).tensor().NumElements(), 0);
  EXPECT_TRUE(says((std::ostringstream() << root_.status()).str(), "float64 cannot be converted to int32"));
}

TEST_F(TensorFlowStyle, FirstErrorReachesEveryRelatedScopeAndStopsTheRest) {
  const Scope layer = root_.NewSubScope("block").WithOpName("conv", 2, "a");
  const Conv2DBackpropInput wrong(layer, {1, 1, 9, 1}, filter_, dy_, {1, 1, 1, 1}, "VALID");
  const Conv2DBackpropInput right(root_, {1, 1, 3, 1}, filter_, dy_, {1, 1, 1, 1}, "VALID");
  EXPECT_EQ(root_.status().code(), tf::StatusCode::kInvalidArgument);
  EXPECT_EQ(
      root_.status().ToString(),
      "INVALID_ARGUMENT: Conv2DBackpropInput: out_backprop has the shape [1, 1, 2, 1], but input_sizes "
      "[1, 1, 9, 1] and a filter of shape [1, 2, 1, 1] give, with these strides, dilations and padding, "
      "[1, 1, 8, 1] (in block/conv2a)");
  EXPECT_EQ(wrong.output.tensor().NumElements(), 0);
  EXPECT_EQ(right.output.tensor().NumElements(), 0);
  EXPECT_TRUE(Scope::NewRootScope().ok());
}

TEST_F(TensorFlowStyle, FaultyInputsGoToTheStatus) {
  const auto error = [&](const Input& sizes, const Input& filter) {
    const Scope scope = Scope::NewRootScope();
    const Conv2DBackpropInput dx(scope, sizes, filter, dy_, {1, 1, 1, 1}, "VALID");
    return scope.status().message();
  };
  EXPECT_TRUE(says(error({1.F, 3.F}, filter_), "input_sizes is float32, but must be int32"));
  EXPECT_TRUE(says(error(4, filter_), "input_sizes has the shape []"));
  EXPECT_TRUE(says(error({1, 3}, Tensor()), "filter has the shape [0]"));
  EXPECT_TRUE(says(error({1, 3}, Input::Initializer(1, {1, 2, 1, 1})), "filter is int32"));
  EXPECT_TRUE(
      says(error({1, 3}, Input::Initializer(1.0, {1, 2, 1, 1})), "filter is float64, but out_backprop"));
  EXPECT_TRUE(
      says(error({1, 3}, Input::Initializer({1.F}, {1, 2, 1, 1})), "1 values are given for the shape"));
  EXPECT_TRUE(says(error({1, 3}, {{1.F, 2.F}, {3.F}}), "one list holds both 2 of float32 and 1 of float32"));
}

TEST_F(TensorFlowStyle, FaultyTensorsThrow) {
  EXPECT_TRUE(refused([] { TensorShape({2, -1}); }, "TensorShape: shape 2x-1"));
  EXPECT_TRUE(refused([] { (void)TensorShape({2, 1}).dim_size(2); }, "axis is 2"));
  EXPECT_TRUE(refused([] { Tensor::Borrow(tf::DT_FLOAT, {2}, nullptr); }, "data is null"));
  EXPECT_TRUE(refused<InvalidType>([] { Tensor(tf::DataType{7}, {2}); }, "unknown value 7"));
  EXPECT_TRUE(refused<InvalidType>([] { Tensor(tf::DT_HALF, {2}).flat<float>(); }, "from 2 of float16"));
}

TEST_F(TensorFlowStyle, BorrowsMemoryAndThreads) {
  Floats twos(1 << 20, 2);
  CountingExecutor executor;
  const Conv2DBackpropInput dx(
      root_.WithExecutor(&executor), {512, 256}, Input::Initializer(1.F, {1, 1, 8, 8}),
      Tensor::Borrow(tf::DT_FLOAT, {1, 512, 256, 8}, twos.data()), {1, 1, 1, 1}, "SAME");
  EXPECT_GT(executor.calls(), 0);
  EXPECT_EQ(values_of(dx), Floats(1 << 20, 16));
}

}  // namespace
}  // namespace retrograd::test
