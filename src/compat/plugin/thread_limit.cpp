#include "compat/plugin/thread_limit.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string_view>

namespace retrograd::tf::plugin {
namespace {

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

// A ConfigProto is written in the order of its fields, and only the entries of one map come before ours.
std::int64_t intra_op_threads(std::string_view config) {
  constexpr std::uint64_t kDeviceCountTag = 1 << 3 | 2;
  constexpr std::uint64_t kIntraOpThreadsTag = 2 << 3;
  std::uint64_t tag = take_varint(config);
  for (; tag == kDeviceCountTag; tag = take_varint(config)) {
    const std::uint64_t length = take_varint(config);
    config.remove_prefix(std::min<std::uint64_t>(length, config.size()));
  }
  return tag == kIntraOpThreadsTag ? static_cast<std::int64_t>(take_varint(config)) : 0;
}

}  // namespace

int thread_limit(Context* context) {
  constexpr int kNoLimit = std::numeric_limits<int>::max();
  // Without a configuration this fails, and leaves the buffer empty.
  const Owned<RawStatus> status(api().new_status());
  const Owned<Buffer> config(api().new_buffer());
  api().serialized_config(context, config.get(), status.get());

  std::int64_t threads = intra_op_threads({static_cast<const char*>(config->data), config->length});
  if (const char* setting = std::getenv("TF_NUM_INTRAOP_THREADS"); threads <= 0 && setting != nullptr) {
    threads = std::strtol(setting, nullptr, 10);
  }
  return threads > 0 ? static_cast<int>(std::min<std::int64_t>(threads, kNoLimit)) : kNoLimit;
}

}  // namespace retrograd::tf::plugin
