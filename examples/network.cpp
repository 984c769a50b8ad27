// The gradient of a small frozen network with respect to its input.
#include <retrograd/retrograd.h>

#include <iostream>
#include <vector>

int main() {
  using retrograd::ConstView;
  using retrograd::View;

  const std::vector<float> filter = {3, -4};
  retrograd::Network network;
  auto y = network.conv(network.input(), {filter.data(), {1, 1, 1, 2}});
  y = network.activation(y, retrograd::Activation::relu());

  const retrograd::Shape input_shape = {1, 1, 1, 3};
  const retrograd::PreparedNetwork prepared = network.prepare({input_shape}, {y});
  const retrograd::Shape output_shape = prepared.output_shapes()[0];

  const std::vector<float> x = {2, 1, 2};
  std::vector<float> features(2);
  const retrograd::Tape tape =
      prepared.forward({ConstView(x.data(), input_shape)}, {View(features.data(), output_shape)});

  const std::vector<float> dy = {1, 1};
  std::vector<float> dx(3);
  tape.backward({ConstView(dy.data(), output_shape)}, {View(dx.data(), input_shape)});

  for (const float value : dx) std::cout << value << ' ';  // Prints: 3 -4 0
  std::cout << '\n';
}
