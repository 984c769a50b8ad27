// OpenCL's statuses as exceptions, and its references as C++ objects.
#pragma once

#include <memory>
#include <string>

#include "gpu/runtime/failure.h"
#include "gpu/runtime/opencl_api.h"

namespace retrograd::gpu::opencl {

inline void check(Status status, const char* call) {
  if (status == 0) return;
  const std::string failure = concat(call, " failed with OpenCL error ", status);
  // Most drivers find a buffer its memory only when it is first used.
  if (status == kAllocationFailure || status == kOutOfHostMemory) {
    throw OutOfMemory("the device is out of memory: " + failure);
  }
  throw DeviceError(failure);
}

class Release {
 public:
  explicit Release(CountReference release) : release_(release) {}
  void operator()(Handle handle) const {
    if (!is_forked_child()) release_(handle);
  }

 private:
  CountReference release_;
};

using Owned = std::unique_ptr<void, Release>;

inline Owned retained(Handle handle, CountReference retain, CountReference release) {
  check(retain(handle), "clRetain");
  return {handle, Release(release)};
}

// Calls a function that returns a new object and takes a Status* last.
template <class Create, class... Arguments>
Owned created(const char* call, Create create, CountReference release, Arguments... arguments) {
  Status status = 0;
  Owned object(create(arguments..., &status), Release(release));
  check(status, call);
  return object;
}

template <class Value>
Value info(GetInfo get, Handle handle, Uint name) {
  Value value{};
  check(get(handle, name, sizeof(Value), &value, nullptr), "clGetInfo");
  return value;
}

template <class Get, class... Arguments>
std::string text_info(Get get, Arguments... arguments) {
  Size size = 0;
  check(get(arguments..., 0, nullptr, &size), "clGetInfo");
  std::string text(size + 1, '\0');
  check(get(arguments..., size, text.data(), nullptr), "clGetInfo");
  text.resize(text.find('\0'));
  return text;
}

}  // namespace retrograd::gpu::opencl
