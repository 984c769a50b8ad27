#include "compat/plugin/tensorflow_api.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace retrograd::tf::plugin {

void* find_function(const char* name) {
  // Python and Java load TensorFlow privately, so its symbols are not in the global scope.
  static void* const kFramework = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
  void* function = dlsym(kFramework != nullptr ? kFramework : RTLD_DEFAULT, name);
  if (function == nullptr) {
    throw std::runtime_error(std::string("this process has no TensorFlow 2 that exports ") + name);
  }
  return function;
}

const Api& api() {
  static const Api kApi;
  return kApi;
}

}  // namespace retrograd::tf::plugin
