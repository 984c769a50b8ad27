// From a Program to something that the CUDA driver loads. It needs neither a driver nor a GPU.
#pragma once

#include <string>
#include <vector>

#include "gpu/runtime/cuda_api.h"
#include "gpu/runtime/program.h"

namespace retrograd::gpu::cuda {

class Nvrtc {
 public:
  // The newest NVRTC that knows the GPU, among those whose output a driver of this major version can load.
  // If none does, the newest that knows an older GPU. `architecture` is 90 for sm_90.
  Nvrtc(int driver_major, int architecture);

  struct Output {
    std::string image;
    std::string log;
  };

  // For a GPU that NVRTC does not know, the image is PTX, which the driver finishes.
  [[nodiscard]] Output compile(const Program& program, std::vector<const char*> options = {}) const;

 private:
  struct Choice {
    NvrtcApi api;
    // The newest architecture that it knows and the GPU can run, and whether that is the GPU's own.
    int target;
    bool is_exact;
  };

  static Choice choose(int driver_major, int architecture);

  Choice choice_;
};

}  // namespace retrograd::gpu::cuda
