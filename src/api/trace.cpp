#include "api/trace.h"

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace retrograd {

bool is_verbose() {
  static const bool kVerbose = [] {
    const char* setting = std::getenv("RETROGRAD_VERBOSE");
    return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
  }();
  return kVerbose;
}

void log_call(const char* operation, const std::string& description,
              std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  std::fprintf(stderr, "retrograd: %s: %s: %.3f ms\n", operation, description.c_str(), elapsed.count());
}

}  // namespace retrograd
