// A front end's errors speak its own language: its name for the operator, and its names for the arguments.
#pragma once

#include <concepts>
#include <span>
#include <string>
#include <string_view>

#include "retrograd/error.h"
#include "retrograd/view.h"

namespace retrograd::compat {

inline std::string text_of(std::string_view text) { return std::string(text); }
inline std::string text_of(const Dims& dims) { return to_string(dims); }
inline std::string text_of(DType dtype) { return to_string(dtype); }
std::string text_of(std::integral auto number) { return std::to_string(number); }

template <class Error = InvalidArgument, class... Parts>
[[noreturn]] void fail(std::string_view operation, const Parts&... parts) {
  std::string message(operation);
  message += ": ";
  ((message += text_of(parts)), ...);
  throw Error(message);
}

// What the core API calls an argument, and what the front end does.
struct Alias {
  std::string_view native;
  std::string_view foreign;
};

// Throws an error of the core API again, with the same type, under the front end's names.
[[noreturn]] void rethrow_as(std::string_view operation, const InvalidArgument& error,
                             std::span<const Alias> aliases);

}  // namespace retrograd::compat
