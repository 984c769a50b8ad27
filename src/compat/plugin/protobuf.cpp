#include "compat/plugin/protobuf.h"

namespace retrograd::tf::plugin {
namespace {

// The low three bits of a field's tag.
enum WireType : std::uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

std::uint64_t take_varint(std::string_view& bytes) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= std::uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::string_view take_bytes(std::string_view& bytes, std::uint64_t count) {
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(taken.size());
  return taken;
}

}  // namespace

std::vector<FieldValue> values_of(std::string_view message, std::uint64_t number) {
  std::vector<FieldValue> values;
  while (!message.empty()) {
    const std::uint64_t tag = take_varint(message);
    FieldValue value;
    switch (tag & 7) {
      case kVarint:
        value.integer = take_varint(message);
        break;
      case kSized:
        value.bytes = take_bytes(message, take_varint(message));
        break;
      case kFixed64:
        value.bytes = take_bytes(message, 8);
        break;
      case kFixed32:
        value.bytes = take_bytes(message, 4);
        break;
      default:
        return values;
    }
    if (tag >> 3 == number) values.push_back(value);
  }
  return values;
}

}  // namespace retrograd::tf::plugin
