// Which NVRTC serves which GPU. The emulator's NVRTC 13 knows sm_80 and sm_90, and its NVRTC 12 knows sm_70,
// sm_80 and sm_86. Each writes its version and its target to the log.
#include <gtest/gtest.h>

#include <filesystem>

#include "../compat/support.h"
#include "gpu/runtime/nvrtc.h"

namespace retrograd::gpu {
namespace {

std::string choice_for(int driver_major, int architecture) {
  const auto [image, log] = cuda::Nvrtc(driver_major, architecture).compile({KernelFile::relu});
  std::filesystem::remove(image.c_str());
  return log;
}

TEST(EmulatedCompiler, NewestThatKnowsTheGpuServesIt) {
  EXPECT_EQ(choice_for(13, 80), "13 sm_80");
  EXPECT_EQ(choice_for(13, 86), "12 sm_86");
  EXPECT_EQ(choice_for(13, 70), "12 sm_70");
}

TEST(EmulatedCompiler, UnknownGpuGetsPtxFromTheNewestThatKnowsAnOlderOne) {
  EXPECT_EQ(choice_for(13, 120), "13 compute_90");
  EXPECT_EQ(choice_for(13, 75), "12 compute_70");
}

TEST(EmulatedCompiler, MayBeOlderThanTheDriverButNeverNewer) {
  EXPECT_EQ(choice_for(14, 90), "13 sm_90");
  EXPECT_EQ(choice_for(12, 90), "12 compute_86");
}

TEST(EmulatedCompiler, GpuOlderThanEveryOneIsRefusedWithEachReason) {
  for (const char* part :
       {"no NVRTC, CUDA's compiler library, for an sm_20", "libnvrtc.so.14 is not installed",
        "libnvrtc.so.13 starts at sm_80", "libnvrtc.so.12 starts at sm_70"}) {
    EXPECT_TRUE(test::refused<DeviceError>([] { const cuda::Nvrtc nvrtc(14, 20); }, part));
  }
}

}  // namespace
}  // namespace retrograd::gpu
