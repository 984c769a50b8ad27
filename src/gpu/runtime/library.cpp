#include "gpu/runtime/library.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "core/text.h"
#include "retrograd/error.h"

namespace retrograd::gpu {
namespace {

std::atomic<bool> forked{false};

}  // namespace

Library::Library(std::string title, const std::vector<std::string>& files, const char* telltale)
    : title_(std::move(title)) {
  if (void* program = dlopen(nullptr, RTLD_NOW); telltale != nullptr && dlsym(program, telltale) != nullptr) {
    handle_ = program;
  }
  std::string reasons;
  for (const std::string& file : files) {
    if (handle_ == nullptr) handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) break;
    reasons += concat(reasons.empty() ? "" : "; ", dlerror());
  }
  if (handle_ == nullptr) throw DeviceError(concat(title_, " is not installed (", reasons, ")"));
  static std::once_flag once;
  std::call_once(once, [] { pthread_atfork(nullptr, nullptr, [] { forked = true; }); });
}

Library::Symbol Library::operator[](const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw DeviceError(concat(title_, " is too old: it has no ", name));
  return Symbol(address);
}

bool is_forked_child() { return forked; }

void refuse_forked_child() {
  if (forked) {
    throw DeviceError(
        "this process was forked after a GPU driver was loaded, and cannot use it; spawn the process "
        "instead");
  }
}

}  // namespace retrograd::gpu
