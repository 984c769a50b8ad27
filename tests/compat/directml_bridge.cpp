// Lets the Python tests, which have the oracles, reach the DirectML front end through ctypes.
#include <cstddef>
#include <string>
#include <vector>

#include "retrograd/directml.h"

namespace dml = retrograd::dml;

struct Buffer {
  void* data;
  std::size_t bytes;
};

// `buffers` has the inputs and then the outputs. Returns the error, or "".
extern "C" const char* execute(const DML_OPERATOR_DESC* desc, int nearest_rounding, int tensorflow_directml,
                               const Buffer* buffers, int input_count, int output_count) {
  std::vector<dml::InputBinding> inputs;
  std::vector<dml::OutputBinding> outputs;
  for (int i = 0; i < input_count; ++i, ++buffers) inputs.emplace_back(buffers->data, buffers->bytes);
  for (int i = 0; i < output_count; ++i, ++buffers) outputs.emplace_back(buffers->data, buffers->bytes);

  static std::string message;
  message.clear();
  try {
    const auto rounding = static_cast<retrograd::ResampleRounding>(nearest_rounding);
    dml::CompiledOperator(*desc,
                          {.nearest_rounding = rounding, .tensorflow_directml = tensorflow_directml != 0})
        .execute(inputs, outputs);
  } catch (const retrograd::InvalidArgument& error) {
    message = error.what();
  }
  return message.c_str();
}
