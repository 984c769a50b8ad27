// Work goes on the caller's stream and buffers. These tests play that caller, through the drivers' own calls.
#include "../compat/support.h"
#include "gpu/runtime/cuda_api.h"
#include "gpu/runtime/opencl_objects.h"
#include "mirror.h"

namespace retrograd::test {
namespace {

constexpr DType kFloat = DType::float32;

class OpenClInterop : public testing::Test {
 protected:
  using Owned = gpu::opencl::Owned;

  void SetUp() override {
    void* platform = nullptr;
    ASSERT_EQ(cl.get_platform_ids(1, &platform, nullptr), 0);
    ASSERT_EQ(cl.get_device_ids(platform, gpu::opencl::kDeviceTypeAll, 1, &handle, nullptr), 0);
    context = gpu::opencl::created("context", cl.create_context, cl.release_context, nullptr, 1, &handle,
                                   nullptr, nullptr);
  }

  Owned new_queue(gpu::opencl::Bits properties = 0) {
    return gpu::opencl::created("queue", cl.create_queue, cl.release_queue, context.get(), handle,
                                properties);
  }

  const gpu::opencl::Api& cl = gpu::opencl::api();
  void* handle = nullptr;
  Owned context{nullptr, gpu::opencl::Release(cl.release_context)};
};

TEST_F(OpenClInterop, RunsOnTheCallersQueueAndMemory) {
  Floats values = {5, 6, 7, 1, -1, 1};
  const Owned queue = new_queue();
  const Owned memory = gpu::opencl::created("buffer", cl.create_buffer, cl.release_memory, context.get(),
                                            gpu::opencl::kMemCopyHostPointer, 24, values.data());
  const Device callers = Device::from_opencl_queue(queue.get());
  const DeviceBuffer buffer = DeviceBuffer::from_opencl_memory(callers, memory.get());
  EXPECT_EQ(buffer.size_in_bytes(), 24);
  // Otherwise an overlap between the two would go unseen.
  EXPECT_EQ(DeviceBuffer::from_opencl_memory(callers, memory.get()).address(), buffer.address());
  const View dy = buffer.view(kFloat, {3});
  const View x = View(static_cast<float*>(buffer.address()) + 3, kFloat, {3}).on_device();
  relu_grad(dy, x, dy, {.device = &callers});
  ASSERT_EQ(cl.enqueue_read(queue.get(), memory.get(), 1, 0, 24, values.data(), 0, nullptr, nullptr), 0);
  EXPECT_EQ(values, (Floats{5, 0, 7, 1, -1, 1}));

  const Device other("opencl");
  EXPECT_TRUE(
      refused([&] { relu_grad(dy, x, dy, {.device = &other}); }, "do not lie in a buffer of opencl:0"));
  EXPECT_TRUE(refused([&] { DeviceBuffer::from_opencl_memory(other, memory.get()); }, "not of the context"));
}

TEST_F(OpenClInterop, UnusableQueuesAreRefused) {
  EXPECT_TRUE(refused([] { Device::from_opencl_queue(nullptr); }, "null"));
  EXPECT_TRUE(refused([&] { Device::from_opencl_queue(new_queue(gpu::opencl::kQueueOutOfOrder).get()); },
                      "out of order"));
}

class CudaInterop : public testing::Test {
 protected:
  void* new_stream() {
    void* context = nullptr;
    void* stream = nullptr;
    EXPECT_EQ(cuda.retain_primary_context(&context, 0), 0);
    EXPECT_EQ(cuda.push_context(context), 0);
    EXPECT_EQ(cuda.create_stream(&stream, gpu::cuda::kStreamNonBlocking), 0);
    EXPECT_EQ(cuda.pop_context(&context), 0);
    return stream;
  }

  const Device first{"cuda"};
  gpu::cuda::Api cuda;
  const DeviceBuffer filter = buffer_of({1, 10}, first);
  const DeviceBuffer dy = buffer_of({2, 3}, first);
  const DeviceBuffer dx = buffer_of(Floats(3, kUntouched), first);
  const ConvInputGrad plan{filter.view(kFloat, {1, 1, 1, 2}), {1, 1, 1, 3}, {}, first};
};

// What only the emulator can show, since it has two GPUs and holds work back until it is waited for.
using EmulatedCudaInterop = CudaInterop;

TEST_F(CudaInterop, PlanRunsOnAnotherStreamAndLeavesNoContextCurrent) {
  const Device callers = Device::from_cuda_stream(0, new_stream());
  plan.run(dy.view(kFloat, plan.output_shape()), dx.view(kFloat, plan.input_shape()), {.device = &callers});
  callers.synchronize();
  EXPECT_EQ(floats_in(dx), (Floats{2, 23, 30}));
  void* context = nullptr;
  EXPECT_NE(cuda.pop_context(&context), 0);
}

TEST_F(EmulatedCudaInterop, NoOperatorWaitsForTheStreamOrUsesAnother) {
  const Device callers = Device::from_cuda_stream(0, new_stream());
  const DeviceBuffer sum = buffer_of({kUntouched}, first);
  const View row = dx.view(kFloat, plan.input_shape());
  const View pair = dy.view(kFloat, plan.output_shape());
  const View one = filter.view(kFloat, {1});
  conv_input_grad(pair, filter.view(kFloat, pair.shape()), row, {}, {.device = &callers});
  relu_grad(row, row, row, {.device = &callers});
  resample_grad(row, pair, {.device = &callers});
  batch_norm_grad(row, row, {one, one, one}, {.dbias = sum.view(kFloat, {1})}, {.device = &callers});
  EXPECT_EQ(floats_in(dx), Floats(3, kUntouched));
  EXPECT_EQ(floats_in(dy), (Floats{2, 3}));
  EXPECT_EQ(floats_in(sum), Floats{kUntouched});
  callers.synchronize();
  EXPECT_EQ(floats_in(dy), (Floats{25, 30}));
  EXPECT_EQ(floats_in(sum), Floats{55});
}

TEST_F(EmulatedCudaInterop, GpuWithoutMemoryPoolsStillGetsScratch) {
  const Device second("cuda:1");
  const DeviceBuffer values = buffer_of({1, 10}, second);
  const DeviceBuffer result = buffer_of(Floats(3, kUntouched), second);
  const View pair = values.view(kFloat, plan.output_shape());
  conv_input_grad(pair, pair, result.view(kFloat, plan.input_shape()), {}, {.device = &second});
  EXPECT_EQ(floats_in(result), (Floats{1, 20, 100}));
}

TEST_F(EmulatedCudaInterop, EachGpuGetsAnNvrtcThatKnowsIt) {
  for (const Device& gpu : {first, Device("cuda:1")}) {
    const DeviceBuffer values = buffer_of({1, -2}, gpu);
    const View x = values.view(kFloat, {2});
    relu_grad(x, x, x, {.device = &gpu});
    EXPECT_EQ(floats_in(values), (Floats{1, 0}));
  }
}

TEST_F(EmulatedCudaInterop, StreamUnderCaptureIsRefused) {
  void* context = nullptr;
  void* stream = new_stream();
  int (*begin_capture)(void*, int mode) = cuda.library["cuStreamBeginCapture_v2"];
  ASSERT_EQ(cuda.get_stream_context(stream, &context), 0);
  ASSERT_EQ(cuda.push_context(context), 0);
  EXPECT_EQ(begin_capture(stream, 0), 0);
  ASSERT_EQ(cuda.pop_context(&context), 0);

  const Device captured = Device::from_cuda_stream(0, stream);
  const View row = dx.view(kFloat, plan.input_shape());
  const View pair = dy.view(kFloat, plan.output_shape());
  const View one = filter.view(kFloat, {1});
  const auto is_refused = [](const auto& call) { return refused<DeviceError>(call, "CUDA graph"); };
  EXPECT_TRUE(is_refused([&] { plan.run(pair, row, {.device = &captured}); }));
  EXPECT_TRUE(is_refused([&] { conv_input_grad(pair, pair, row, {}, {.device = &captured}); }));
  EXPECT_TRUE(is_refused([&] { relu_grad(row, row, row, {.device = &captured}); }));
  EXPECT_TRUE(is_refused([&] { resample_grad(pair, row, {.device = &captured}); }));
  EXPECT_TRUE(is_refused([&] {
    batch_norm_grad(row, row, {one, one, one}, {.dx = row}, {.device = &captured});
  }));
}

TEST_F(EmulatedCudaInterop, TwoGpusDoNotMix) {
  const Device second("cuda:1");
  const View row = dx.view(kFloat, plan.input_shape());
  EXPECT_TRUE(
      refused([&] { relu_grad(row, row, row, {.device = &second}); }, "not lie in a buffer of cuda:1"));
  EXPECT_TRUE(refused([&] { plan.run(dy.view(kFloat, plan.output_shape()), row, {.device = &second}); },
                      "on cuda:0"));
  EXPECT_TRUE(
      refused([&] { Device::from_cuda_stream(1, new_stream()); }, "not of the primary context of cuda:1"));
  EXPECT_TRUE(refused<DeviceError>([] { Device::from_cuda_stream(2, nullptr); }, "there is no cuda:2"));
}

}  // namespace
}  // namespace retrograd::test
