#include "gpu/runtime/nvrtc.h"

#include <algorithm>
#include <memory>

#include "core/text.h"
#include "retrograd/error.h"

namespace retrograd::gpu::cuda {
namespace {

// The loader finds a library that PyTorch has loaded by these names too.
std::vector<std::string> file_names(int driver_major) {
  std::vector<std::string> names;
  for (int major = driver_major; major >= 12; --major) names.push_back(concat("libnvrtc.so.", major));
  names.emplace_back("libnvrtc.so.11.2");
  return names;
}

}  // namespace

Nvrtc::Nvrtc(int driver_major)
    : api_{.library = {"NVRTC, CUDA's compiler library,", file_names(driver_major)}} {
  int count = 0;
  check(api_.count_architectures(&count), "nvrtcGetNumSupportedArchs");
  architectures_.resize(count);
  check(api_.get_architectures(architectures_.data()), "nvrtcGetSupportedArchs");
}

void Nvrtc::check(Status status, const char* call) const {
  if (status != 0) throw DeviceError(concat(call, " failed: ", api_.get_error_string(status)));
}

Nvrtc::Output Nvrtc::compile(const Program& program, int architecture,
                             std::vector<const char*> options) const {
  const auto newer = std::ranges::upper_bound(architectures_, architecture);
  if (newer == architectures_.begin()) {
    throw DeviceError(concat("the GPU is an sm_", architecture, ", which is too old for this NVRTC"));
  }
  const int nearest = *std::prev(newer);
  const bool is_exact = nearest == architecture;
  const std::string target = concat("--gpu-architecture=", is_exact ? "sm_" : "compute_", nearest);
  options.push_back(target.c_str());

  Handle unit = nullptr;
  check(api_.create_program(&unit, source_of(program).c_str(), "retrograd.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const std::unique_ptr<Handle, Status (*)(Handle*)> owner(&unit, api_.destroy_program);
  const auto fetch = [&](auto get_size, auto get) {
    Size size = 0;
    check(get_size(unit, &size), "nvrtcGetSize");
    std::string bytes(size, '\0');
    check(get(unit, bytes.data()), "nvrtcGet");
    return bytes;
  };

  const Status status = api_.compile(unit, static_cast<int>(options.size()), options.data());
  std::string log = fetch(api_.get_log_size, api_.get_log);
  std::erase(log, '\0');
  if (status != 0) {
    throw DeviceError(concat("NVRTC cannot compile the kernel '", to_string(program), "' (",
                             api_.get_error_string(status), "):\n", log));
  }
  return {
      .image = is_exact ? fetch(api_.get_cubin_size, api_.get_cubin) : fetch(api_.get_ptx_size, api_.get_ptx),
      .log = log};
}

}  // namespace retrograd::gpu::cuda
