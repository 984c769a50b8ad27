// Every program, through NVIDIA's real compiler. That needs no GPU.
#include <gtest/gtest.h>

#include "../compat/support.h"

#include "gpu/runtime/nvrtc.h"

namespace retrograd::gpu {
namespace {

constexpr int kNewestCuda = 13;

std::vector<Program> all_programs() {
  std::vector<Program> programs;
  for (const bool wide : {false, true}) {
    programs.push_back({.file = KernelFile::pack, .wide = wide});
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      for (const KernelFile file :
           {KernelFile::relu, KernelFile::batch_norm, KernelFile::resample, KernelFile::depthwise}) {
        programs.push_back({file, dtype, wide});
      }
      for (int tile = 0; tile < std::ssize(kConvTiles); ++tile) {
        programs.push_back({KernelFile::conv, dtype, wide, tile});
      }
    }
  }
  return programs;
}

class NvrtcArchitecture : public testing::TestWithParam<int> {};

// A stack frame would mean that an array, or the arguments, had left the registers.
TEST_P(NvrtcArchitecture, EveryProgramCompilesWithNoSpillsAndNoStack) {
  const cuda::Nvrtc nvrtc(kNewestCuda, GetParam());
  for (const Program& program : all_programs()) {
    const std::string log = nvrtc.compile(program, {"--ptxas-options=--verbose"}).log;
    std::size_t clean = 0;
    const std::string_view report = " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
    for (auto at = log.find(report); at != std::string::npos; at = log.find(report, at + 1)) ++clean;
    EXPECT_EQ(clean, kernel_names(program).size()) << to_string(program) << ":\n" << log;
    EXPECT_EQ(log.find("warning"), std::string::npos) << to_string(program) << ":\n" << log;
  }
}

INSTANTIATE_TEST_SUITE_P(Each, NvrtcArchitecture, testing::Values(80, 90), testing::PrintToStringParamName());

TEST(Nvrtc, FailureNamesTheKernelAndQuotesTheCompiler) {
  const cuda::Nvrtc nvrtc(kNewestCuda, 90);
  const auto compile = [&] { (void)nvrtc.compile({KernelFile::relu}, {"-Dnan_as=0"}); };
  EXPECT_TRUE(test::refused<DeviceError>(compile, "cannot compile the kernel 'relu float32'"));
  EXPECT_TRUE(test::refused<DeviceError>(compile, "relu.cl(3): error"));
}

TEST(Nvrtc, GpuNewerThanTheCompilerGetsPtx) {
  const std::string image = cuda::Nvrtc(kNewestCuda, 990).compile({KernelFile::relu}).image;
  EXPECT_NE(image.find(".entry relu("), std::string::npos);
}

}  // namespace
}  // namespace retrograd::gpu
