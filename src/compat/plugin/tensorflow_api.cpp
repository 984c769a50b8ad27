#include "compat/plugin/tensorflow_api.h"

#include <dlfcn.h>

#include <array>
#include <stdexcept>
#include <string>

namespace retrograd::tf::plugin {

void* find_function(const char* name) {
  // Python and Java load TensorFlow privately, so its symbols are not in the global scope.
  static const std::array kLibraries = {dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD),
                                        dlopen("libtensorflow_cc.so.2", RTLD_LAZY | RTLD_NOLOAD),
                                        dlopen("libtensorflow.so.2", RTLD_LAZY | RTLD_NOLOAD)};
  for (void* library : kLibraries) {
    if (void* function = dlsym(library != nullptr ? library : RTLD_DEFAULT, name)) return function;
  }
  throw std::runtime_error(std::string("this process has no TensorFlow 2 that exports ") + name);
}

const Api& api() {
  static const Api kApi;
  return kApi;
}

}  // namespace retrograd::tf::plugin
