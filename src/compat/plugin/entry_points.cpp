// What the plugin exports. TensorFlow calls TF_InitKernel when it loads the library.
#include <array>
#include <cstdio>
#include <mutex>
#include <stdexcept>
#include <string>

#include "compat/plugin/kernel.h"

namespace retrograd::tf::plugin {
namespace {

std::array<char, 256> load_error = {"TensorFlow has not loaded the plugin"};

template <Operator Kind>
void register_kernel(const std::string& name, const char* label, DataType dtype) {
  const Owned<RawStatus> status(api().new_status());
  const auto check = [&] {
    if (api().code(status.get()) != StatusCode::kOk) throw std::runtime_error(api().message(status.get()));
  };
  const auto create = [](Construction* construction) { return create_kernel(Kind, construction); };
  Builder* builder = api().new_builder(name.c_str(), "CPU", create, compute_kernel, delete_kernel);
  api().constrain_type(builder, "T", dtype, status.get());
  check();
  if (label != nullptr) api().set_label(builder, label);
  api().set_priority(builder, 1);  // The stock kernels have 0.
  api().register_kernel(("Retrograd" + name).c_str(), builder, status.get());
  check();
}

// int32 stays with the stock kernel.
template <Operator Kind>
void register_operator() {
  const std::string name = name_of(Kind);
  for (const DataType dtype : {DT_FLOAT, DT_HALF, DT_BFLOAT16, DT_DOUBLE}) {
    register_kernel<Kind>(name, nullptr, dtype);
    // With oneDNN on, TensorFlow renames the operator before it looks for a kernel.
    if (dtype != DT_DOUBLE) register_kernel<Kind>("_MklNative" + name, "MklNameChangeOp", dtype);
  }
}

void register_operators() noexcept {
  try {
    register_operator<Operator::conv>();
    register_operator<Operator::depthwise>();
    load_error.front() = '\0';
  } catch (const std::exception& error) {
    std::snprintf(load_error.data(), load_error.size(), "%s", error.what());
  }
}

}  // namespace
}  // namespace retrograd::tf::plugin

namespace tf = retrograd::tf;

extern "C" {

// A second set of kernels with the same priority would make TensorFlow refuse both.
RETROGRAD_API void TF_InitKernel() {  // NOLINT(readability-identifier-naming): TensorFlow's name.
  static std::once_flag once;
  std::call_once(once, tf::plugin::register_operators);
}

// Why the kernels are not registered, or "" once they are.
RETROGRAD_API const char* retrograd_tensorflow_error() { return tf::plugin::load_error.data(); }

// How many calls of the named operator the plugin has served; -1 for another name.
RETROGRAD_API std::int64_t retrograd_tensorflow_calls(const char* name) {
  for (const tf::Operator kind : {tf::Operator::conv, tf::Operator::depthwise}) {
    if (name != nullptr && std::string_view(name) == tf::name_of(kind)) return tf::plugin::calls_served(kind);
  }
  return -1;
}

}  // extern "C"
