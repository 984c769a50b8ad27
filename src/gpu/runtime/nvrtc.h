// From a Program to something that the CUDA driver loads. It needs neither a driver nor a GPU.
#pragma once

#include <string>
#include <vector>

#include "gpu/runtime/cuda_api.h"
#include "gpu/runtime/program.h"

namespace retrograd::gpu::cuda {

class Nvrtc {
 public:
  // The newest NVRTC whose output a driver of this major version can load.
  explicit Nvrtc(int driver_major);

  struct Output {
    std::string image;
    std::string log;
  };

  // `architecture` is 90 for sm_90. For a GPU that is newer than NVRTC, the image is PTX, which the driver
  // finishes.
  [[nodiscard]] Output compile(const Program& program, int architecture,
                               std::vector<const char*> options = {}) const;

 private:
  void check(Status status, const char* call) const;

  NvrtcApi api_;
  // Ascending.
  std::vector<int> architectures_;
};

}  // namespace retrograd::gpu::cuda
