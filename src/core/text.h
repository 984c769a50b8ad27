// Building messages.
#pragma once

#include <sstream>
#include <string>
#include <type_traits>

#include "retrograd/view.h"

namespace retrograd {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto append = [&text]<class Part>(const Part& part) {
    if constexpr (std::is_same_v<Part, Dims> || std::is_same_v<Part, DType>) {
      text << to_string(part);
    } else {
      text << part;
    }
  };
  (append(parts), ...);
  return text.str();
}

}  // namespace retrograd
