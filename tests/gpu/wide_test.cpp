// The programs with 64-bit indices. Each tensor has two rows that lie 2^30 elements apart, in memory that is
// otherwise never touched.
#include <array>
#include <cstdint>

#include "mirror.h"

namespace retrograd::test {
namespace {

class GpuWide : public testing::Test {
 protected:
  // Values of bfloat16, which halves the memory.
  using Row = std::array<std::uint16_t, 2>;
  static constexpr std::uint16_t kOne = 0x3f80, kTwo = 0x4000, kThree = 0x4040, kFour = 0x4080, kSix = 0x40c0,
                                 kSeven = 0x40e0;
  static constexpr Index kApart = Index{1} << 30;

  // Tensor `number` is 2 x `channels` x 1 x 2 / `channels`.
  [[nodiscard]] View tensor(Index number, Index channels = 1) const {
    return View(static_cast<Row*>(buffer_.address()) + number, DType::bfloat16,
                {2, channels, 1, 2 / channels}, Strides{kApart, 1, 1, 1})
        .on_device();
  }
  void put(Index number, Index row, const Row& values) const {
    buffer_.write(&values, 4, 2 * kApart * row + 4 * number);
  }
  [[nodiscard]] Row get(Index number, Index row) const {
    Row values{};
    buffer_.read(&values, 4, 2 * kApart * row + 4 * number);
    return values;
  }

  void SetUp() override {
    put(0, 0, {kOne, kOne});
    put(0, 1, {kOne, kTwo});
    put(1, 1, {0, 0});
  }

 private:
  DeviceBuffer buffer_{device(), 2 * kApart + 8};
};

TEST_F(GpuWide, Relu) {
  relu_grad(tensor(0), tensor(0), tensor(1), {.device = &device()});
  EXPECT_EQ(get(1, 1), (Row{kOne, kTwo}));
}

TEST_F(GpuWide, BatchNorm) {
  const DeviceBuffer one = buffer_of({1});
  const DeviceBuffer sum = buffer_of({0});
  const View parameter = one.view(DType::float32, {1});
  batch_norm_grad(tensor(0), tensor(0), {parameter, parameter, parameter},
                  {.dx = tensor(1), .dbias = sum.view(DType::float32, {1})}, {.device = &device()});
  EXPECT_EQ(get(1, 1), (Row{kOne, kTwo}));
  EXPECT_EQ(floats_in(sum), std::vector<float>{5});
}

TEST_F(GpuWide, Resample) {
  const View dx = tensor(1);
  resample_grad(tensor(0), View(dx.data(), dx.dtype(), {2, 1, 1, 1}, dx.strides()).on_device(),
                {.device = &device()});
  EXPECT_EQ(get(1, 1), (Row{kThree, 0}));
}

TEST_F(GpuWide, Convolution) {
  // Tensor 0 is the filter too.
  conv_input_grad(tensor(0, 2), tensor(0, 2), tensor(1, 2), {}, {.add = tensor(0, 2), .device = &device()});
  EXPECT_EQ(get(1, 1), (Row{kFour, kSeven}));
}

TEST_F(GpuWide, Depthwise) {
  const View dy = tensor(0, 2);
  const View filter = View(dy.data(), dy.dtype(), {2, 1, 1, 1}, dy.strides()).on_device();
  put(0, 0, {kThree, kOne});
  put(0, 1, {kTwo, kTwo});
  conv_input_grad(dy, filter, tensor(1, 2), {.groups = 2}, {.device = &device()});
  EXPECT_EQ(get(1, 1), (Row{kSix, kFour}));
}

}  // namespace
}  // namespace retrograd::test
