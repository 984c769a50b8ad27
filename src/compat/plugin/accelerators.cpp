#include "compat/plugin/accelerators.h"

#include <unistd.h>

#include "compat/plugin/protobuf.h"

namespace retrograd::tf::plugin {

std::optional<std::string> accelerator_in(std::string_view kernels, bool counts_gpu) {
  constexpr int kKernelField = 1;
  constexpr int kDeviceTypeField = 2;
  for (const FieldValue& kernel : values_of(kernels, kKernelField)) {
    for (const FieldValue& device : values_of(kernel.bytes, kDeviceTypeField)) {
      const std::string_view type = device.bytes;
      // XLA's types are the compiler's, and nothing is placed on them unasked.
      if (type == "CPU" || type.starts_with("XLA_")) continue;
      if (type != "GPU" || counts_gpu) return std::string(type);
    }
  }
  return std::nullopt;
}

bool has_gpu(const std::string& folder, const char* cuda_visible_devices) {
  const auto has = [&](const char* name) { return access((folder + "/" + name).c_str(), F_OK) == 0; };
  // The list ends before its first invalid entry, which is -1 by custom.
  const bool is_hidden =
      cuda_visible_devices != nullptr && (*cuda_visible_devices == '\0' || *cuda_visible_devices == '-');
  // NVIDIA's driver, AMD's, and any under Windows's Linux subsystem.
  return (has("nvidiactl") && !is_hidden) || has("kfd") || has("dxg");
}

}  // namespace retrograd::tf::plugin
