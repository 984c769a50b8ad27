// A program is one file of kernels/ with the files that it builds on, and values for its macros. The same
// text goes to an OpenCL compiler and to NVRTC.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "retrograd/view.h"

namespace retrograd::gpu {

// What one work-group of the convolution computes, what one thread does, and how many filters a step sums.
struct ConvTile {
  int pixels;
  int channels;
  int thread_pixels;
  int thread_channels;
  int depth;

  [[nodiscard]] constexpr int threads() const {
    return pixels / thread_pixels * (channels / thread_channels);
  }
};

inline constexpr std::array<ConvTile, 5> kConvTiles = {{
    {128, 128, 8, 8, 8},  // 64 accumulators a thread: 16 multiply-adds for each read of shared memory.
    {128, 64, 8, 8, 8},
    {64, 64, 8, 4, 16},  // These two fill a large GPU from a small layer.
    {32, 32, 4, 4, 16},
    {256, 4, 4, 4, 4},  // An image's three channels, and narrow groups.
}};

enum class KernelFile : std::uint8_t { relu, batch_norm, resample, pack, depthwise, conv };

struct Program {
  KernelFile file;
  DType dtype = DType::float32;
  // Whether indices have 64 bits.
  bool wide = false;
  // In kConvTiles, for `conv` only.
  int tile = 0;

  auto operator<=>(const Program&) const = default;  // NOLINT(modernize-use-nullptr): there is no pointer.
};

// Of one work-group.
int thread_count(const Program& program);
std::vector<const char*> kernel_names(const Program& program);
std::string source_of(const Program& program);
std::string to_string(const Program& program);

}  // namespace retrograd::gpu
