// Every call checks its arguments before it writes anything. A message starts with the operator's name and
// gives the argument and the value at fault. Exhausted memory is std::bad_alloc.
#pragma once

#include <stdexcept>

#include "retrograd/export.h"

namespace retrograd {

/// A shape, stride, pointer or option that the operator cannot accept.
class RETROGRAD_API InvalidArgument : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// Element types that do not go together.
class RETROGRAD_API InvalidType : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// A GPU's driver is missing, or has failed.
class RETROGRAD_API DeviceError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace retrograd
