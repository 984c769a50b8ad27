// The gradient of a nearest-neighbor resample from 2x2 to 1x3.
#include <retrograd/directml.h>

#include <iostream>
#include <vector>

int main() {
  const std::vector<float> dy = {4, 5, 6};
  std::vector<float> dx(4);

  const UINT dy_sizes[] = {1, 1, 1, 3};
  const UINT dx_sizes[] = {1, 1, 2, 2};
  const auto describe = [](const UINT* sizes) {
    const UINT64 bytes = retrograd::dml::buffer_tensor_size(DML_TENSOR_DATA_TYPE_FLOAT32, 4, sizes);
    return DML_BUFFER_TENSOR_DESC{
        DML_TENSOR_DATA_TYPE_FLOAT32, DML_TENSOR_FLAG_NONE, 4, sizes, nullptr, bytes, 0};
  };
  const DML_BUFFER_TENSOR_DESC buffers[] = {describe(dy_sizes), describe(dx_sizes)};
  const DML_TENSOR_DESC dy_desc = {DML_TENSOR_TYPE_BUFFER, &buffers[0]};
  const DML_TENSOR_DESC dx_desc = {DML_TENSOR_TYPE_BUFFER, &buffers[1]};

  const FLOAT scales[] = {1, 1, 0.5, 1.5};
  const FLOAT input_offsets[] = {0.5, 0.5, 0.5, 0.5};
  const FLOAT output_offsets[] = {-0.5, -0.5, -0.5, -0.5};
  const DML_RESAMPLE_GRAD_OPERATOR_DESC desc = {
      &dy_desc, &dx_desc, DML_INTERPOLATION_MODE_NEAREST_NEIGHBOR, 4, scales, input_offsets, output_offsets};

  const retrograd::dml::CompiledOperator resample({DML_OPERATOR_RESAMPLE_GRAD, &desc});
  resample.execute({dy}, {dx});

  for (const float value : dx) std::cout << value << ' ';  // Prints: 9 6 0 0
  std::cout << '\n';
}
