// Backward through a convolution, and then through the dilated depthwise convolution before it.
#include <retrograd/tensorflow.h>

#include <iostream>

namespace tf = retrograd::tf;

int main() {
  const tf::Scope root = tf::Scope::NewRootScope();
  const auto filter = tf::ops::Const(root, {3.F, 4.F}, {1, 2, 1, 1});
  const auto dy = tf::ops::Const(root, {1.F, 2.F}, {1, 1, 2, 1});

  using Depthwise = tf::ops::DepthwiseConv2dNativeBackpropInput;
  const auto middle = tf::ops::Conv2DBackpropInput(root, {1, 1, 3, 1}, filter, dy, {1, 1, 1, 1}, "VALID");
  const auto dx = Depthwise(root.WithOpName("depthwise"), {1, 1, 5, 1}, filter, middle, {1, 1, 1, 1}, "VALID",
                            Depthwise::DataFormat("NHWC").Dilations({1, 1, 2, 1}));
  if (!root.ok()) {
    std::cerr << root.status().ToString() << '\n';
    return 1;
  }

  // Where TensorFlow would run a session.
  const tf::Tensor result = dx.output.tensor();
  for (const float value : result.flat<float>()) std::cout << value << ' ';  // Prints: 9 30 36 40 32
  std::cout << '\n';
}
