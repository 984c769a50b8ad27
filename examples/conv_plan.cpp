// Backward through a convolution and the ReLU before it, in one pass.
#include <retrograd/retrograd.h>

#include <iostream>
#include <vector>

int main() {
  const std::vector<float> filter = {3, 4};
  const std::vector<float> dy = {1, 2};
  const std::vector<float> activation = {1, 0, 1, 1};
  std::vector<float> dx(4);

  const retrograd::Shape input_shape = {1, 1, 1, 4};
  const retrograd::ConvInputGrad plan({filter.data(), {1, 1, 1, 2}}, input_shape, {.stride = {1, 2}});
  plan.run({dy.data(), plan.output_shape()}, {dx.data(), input_shape},
           {.gate = retrograd::ConstView(activation.data(), input_shape)});

  for (const float value : dx) std::cout << value << ' ';  // Prints: 3 0 6 8
  std::cout << '\n';
}
