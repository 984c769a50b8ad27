// Devices, buffers and plans as a caller meets them, and the DirectML front end on a device.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <thread>
#include <vector>

#include "../compat/dml_tensor.h"
#include "../compat/support.h"
#include "mirror.h"

namespace retrograd::test {
namespace {

constexpr DType kFloat = DType::float32;

TEST(GpuDevice, IsListedUnderANameThatOpensIt) {
  int matches = 0;
  for (const DeviceInfo& info : list_devices()) {
    if (!device().describe().starts_with(info.name + " ")) continue;
    EXPECT_EQ(Device(info.name).describe(), device().describe());
    ++matches;
  }
  EXPECT_EQ(matches, 1);
}

TEST(GpuDevice, BadNamesAreRefused) {
  for (const char* name : {"", "metal", "opencl:", "opencl:-1", "cuda:x", "cuda:1 ", "cuda:99999999999"}) {
    EXPECT_TRUE(refused([&] { const Device opened(name); }, "must be like 'cuda'")) << name;
  }
  const std::string beyond = device().describe().substr(0, device().describe().find(':')) + ":900";
  EXPECT_TRUE(refused<DeviceError>([&] { const Device opened(beyond); }, "there is no " + beyond));
}

TEST(GpuDevice, ExhaustedMemoryLeavesItUsable) {
  EXPECT_TRUE(refused<std::bad_alloc>([] { const DeviceBuffer huge(device(), Index{1} << 46); },
                                      "DeviceBuffer: the device has no room for 70368744177664 bytes"));
  EXPECT_EQ(floats_in(buffer_of({1, 2})), (Floats{1, 2}));
}

TEST(GpuDevice, CopiesStayInsideTheBuffer) {
  const DeviceBuffer buffer = buffer_of({1, 2, 3});
  float value = 9;
  buffer.write(&value, 4, 8);
  EXPECT_EQ(floats_in(buffer), (Floats{1, 2, 9}));
  EXPECT_TRUE(refused([&] { buffer.read(&value, 4, 9); }, "do not lie in a buffer of 12 bytes"));
  EXPECT_TRUE(refused([&] { buffer.write(&value, 4, -4); }, "from offset -4"));
  EXPECT_TRUE(refused([&] { buffer.write(nullptr, 4); }, "null"));
  EXPECT_TRUE(refused([] { const DeviceBuffer negative(device(), -1); }, "the size is -1"));
}

TEST(GpuDevice, MisplacedViewsAreRefusedBeforeAnythingIsWritten) {
  Floats values = {1, 2, 3, 4};
  const DeviceBuffer input = buffer_of(values);
  const DeviceBuffer output = buffer_of(Floats(4, kUntouched));
  const View host(values.data(), kFloat, {4});
  const View x = input.view(kFloat, {4});
  const View dx = output.view(kFloat, {4});
  const ReluOptions on_gpu{.device = &device()};
  EXPECT_TRUE(refused([&] { relu_grad(x, host, dx, on_gpu); }, "relu_grad: x is in host memory"));
  EXPECT_TRUE(refused([&] { relu_grad(x, x, dx); }, "dy is in a GPU's memory, but the call runs on the CPU"));
  EXPECT_TRUE(refused([&] { relu_grad(x, host.on_device(), dx, on_gpu); }, "x spans 16 bytes"));
  const View overlong = View(input.address(), kFloat, {4}, Strides{Index{1} << 44}).on_device();
  EXPECT_TRUE(refused([&] { resample_grad(overlong, dx, {.device = &device()}); }, "resample_grad: d"));
  const View shifted = View(static_cast<float*>(output.address()) + 1, kFloat, {3}).on_device();
  const View three = output.view(kFloat, {3});
  EXPECT_TRUE(refused([&] { relu_grad(three, three, shifted, on_gpu); }, "overlaps"));
  const View doubles = output.view(DType::float64, {2});
  EXPECT_TRUE(refused<InvalidType>([&] { relu_grad(doubles, doubles, doubles, on_gpu); }, "dy is float64"));
  EXPECT_EQ(floats_in(output), Floats(4, kUntouched));
}

TEST(GpuDevice, ForkedChildIsRefusedAndDoesNotHang) {
  const Device& opened = device();
  const pid_t child = fork();
  if (child == 0) _exit(refused<DeviceError>([&] { opened.synchronize(); }, "forked") ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(GpuPlan, OutlivesItsFilterAndRunsFromManyThreads) {
  const ConvInputGrad plan(buffer_of({1, 10}).view(kFloat, {1, 1, 1, 2}), {1, 1, 1, 3}, {}, device());
  EXPECT_TRUE(says(plan.describe(), device().describe()));
  std::vector<std::jthread> threads;
  for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
    threads.emplace_back([&plan, value] {
      for (int round = 0; round < 5; ++round) {
        const DeviceBuffer dx = buffer_of(Floats(3, kUntouched));
        plan.run(buffer_of({value, 1}).view(kFloat, plan.output_shape()),
                 dx.view(kFloat, plan.input_shape()));
        EXPECT_EQ(floats_in(dx), (Floats{value, 10 * value + 1, 10}));
      }
    });
  }
}

TEST(GpuPlan, StaysWhereItWasMade) {
  Floats values(18);
  const View host(values.data(), kFloat, {1, 1, 3, 3});
  const View pixel(&values[9], kFloat, {1, 1, 1, 1});
  const DeviceBuffer buffer = buffer_of(values);
  const View filter = buffer.view(kFloat, host.shape());
  const ConvInputGrad on_cpu(host, host.shape());
  const ConvInputGrad on_gpu(filter, host.shape(), {}, device());
  EXPECT_TRUE(refused([&] { on_cpu.run(pixel, host, {.device = &device()}); }, "made for the CPU"));
  EXPECT_TRUE(refused([&] { on_gpu.run(pixel, host); }, "dy is in host memory"));
  EXPECT_TRUE(refused(
      [&] {
        const ConvInputGrad plan(filter, host.shape(), {.algorithm = ConvAlgorithm::winograd}, device());
      },
      "has only 'direct'"));
}

TEST(GpuDirectMl, ReluAndBatchNormRunOnDeviceBuffers) {
  const DmlTensor data({2, 2});
  const DmlTensor parameter({1, 2});
  const DeviceBuffer x = buffer_of({1, -1, 3, 0});
  const DeviceBuffer dy = buffer_of({1, 2, 3, 4});
  const DeviceBuffer dx = buffer_of(Floats(4, kUntouched));
  const DML_ACTIVATION_RELU_GRAD_OPERATOR_DESC relu_desc{&data.desc, &data.desc, &data.desc};
  const dml::CompiledOperator relu({DML_OPERATOR_ACTIVATION_RELU_GRAD, &relu_desc});
  const Floats host(4);
  EXPECT_TRUE(refused([&] { relu.execute({x, dy}, {dx}); }, "InputGradientTensor is in a GPU's memory"));
  EXPECT_TRUE(refused(
      [&] {
        relu.execute({host, dy}, {dx}, {.device = &device()});
      },
      "InputTensor is in host"));
  relu.execute({x, dml::InputBinding(dy.address(), 16).on_device()}, {dx}, {.device = &device()});
  EXPECT_EQ(floats_in(dx), (Floats{1, 0, 3, 0}));

  const DML_BATCH_NORMALIZATION_GRAD_OPERATOR_DESC norm_desc{
      &data.desc,      &data.desc,      &parameter.desc,
      &parameter.desc, &parameter.desc, &data.desc,
      &parameter.desc, &parameter.desc, 3};
  const DeviceBuffer ones = buffer_of({1, 1});
  const std::array sums = {buffer_of({0, 0}), buffer_of({0, 0})};
  dml::CompiledOperator({DML_OPERATOR_BATCH_NORMALIZATION_GRAD, &norm_desc})
      .execute({x, dy, ones, ones, ones}, {dx, sums[0], sums[1]}, {.device = &device()});
  EXPECT_FLOAT_EQ(floats_in(dx)[3], 2);
  EXPECT_FLOAT_EQ(floats_in(sums[0])[1], -4);
  EXPECT_EQ(floats_in(sums[1]), (Floats{4, 6}));
}

TEST(GpuDirectMl, ResampleGivesTheManualsExample) {
  const DmlTensor dy({1, 1, 1, 3});
  const DmlTensor dx({1, 1, 2, 2});
  const std::array<FLOAT, 4> scales{1, 1, 0.5, 1.5};
  const Floats input_offsets(4, 0.5);
  const Floats output_offsets(4, -0.5);
  const DML_RESAMPLE_GRAD_OPERATOR_DESC desc{&dy.desc,
                                             &dx.desc,
                                             DML_INTERPOLATION_MODE_NEAREST_NEIGHBOR,
                                             4,
                                             scales.data(),
                                             input_offsets.data(),
                                             output_offsets.data()};
  const DeviceBuffer result = buffer_of(Floats(4, kUntouched));
  dml::CompiledOperator({DML_OPERATOR_RESAMPLE_GRAD, &desc})
      .execute({buffer_of({4, 5, 6})}, {result}, {.device = &device()});
  EXPECT_EQ(floats_in(result), (Floats{9, 6, 0, 0}));
}

}  // namespace
}  // namespace retrograd::test
