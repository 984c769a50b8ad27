// Reads the protocol buffers that TensorFlow's C API hands out, as far as the plugin needs them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace retrograd::tf::plugin {

// One value of a field: an integer, or else the bytes of a string or of a nested message.
struct FieldValue {
  std::uint64_t integer = 0;
  std::string_view bytes;
};

// The values of the field with that number, in order. A field at its default has none.
std::vector<FieldValue> values_of(std::string_view message, std::uint64_t number);

}  // namespace retrograd::tf::plugin
