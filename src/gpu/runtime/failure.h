// The runtimes do not know which operator they serve, so their errors get its name on the way out.
#pragma once

#include <memory>
#include <new>
#include <string>

#include "core/text.h"
#include "retrograd/error.h"

namespace retrograd::gpu {

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(std::make_shared<const std::string>(message)) {}
  [[nodiscard]] const char* what() const noexcept override { return message_->c_str(); }

 private:
  // Unlike a string, it can be copied without throwing.
  std::shared_ptr<const std::string> message_;
};

template <class Run>
auto in_the_name_of(const char* operation, const Run& run) {
  try {
    return run();
  } catch (const DeviceError& error) {
    throw DeviceError(concat(operation, ": ", error.what()));
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(concat(operation, ": ", error.what()));
  } catch (const InvalidType& error) {
    throw InvalidType(concat(operation, ": ", error.what()));
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(concat(operation, ": ", error.what()));
  }
}

}  // namespace retrograd::gpu
