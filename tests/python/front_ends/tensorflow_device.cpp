// A pluggable device for TensorFlow that stands in for a GPU, of the type that STAND_IN_TYPE names. Its
// memory is the host's, and its one kernel is a Conv2DBackpropInput that returns a single -1.
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"
#include "tensorflow/c/kernels.h"

namespace {

constexpr auto kNothing = [](auto...) {};

void* allocate(std::uint64_t bytes) { return std::aligned_alloc(256, (bytes + 255) / 256 * 256); }

void* address(void* host) { return host; }
const void* address(const void* host) { return host; }
void* address(SP_DeviceMemoryBase* memory) { return memory->opaque; }
const void* address(const SP_DeviceMemoryBase* memory) { return memory->opaque; }

// All work is done at once, so streams, events and timers have nothing to do.
void create_executor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor& executor = *params->stream_executor;
  executor.allocate = [](auto, auto bytes, auto, auto memory) {
    memory->opaque = allocate(bytes);
    memory->size = bytes;
  };
  executor.deallocate = [](auto, auto memory) { std::free(memory->opaque); };
  executor.host_memory_allocate = [](auto, auto bytes) { return allocate(bytes); };
  executor.host_memory_deallocate = [](auto, auto memory) { std::free(memory); };
  executor.get_allocator_stats = [](auto...) -> TF_Bool { return false; };
  executor.device_memory_usage = [](auto, auto free, auto total) -> TF_Bool {
    *free = *total = 1 << 30;
    return true;
  };

  constexpr auto kCopy = [](auto, auto to, auto from, auto bytes, auto) {
    std::memcpy(address(to), address(from), bytes);
  };
  constexpr auto kCopyOnStream = [](auto, auto, auto to, auto from, auto bytes, auto) {
    std::memcpy(address(to), address(from), bytes);
  };
  executor.sync_memcpy_dtoh = kCopy;
  executor.sync_memcpy_htod = kCopy;
  executor.sync_memcpy_dtod = kCopy;
  executor.memcpy_dtoh = kCopyOnStream;
  executor.memcpy_htod = kCopyOnStream;
  executor.memcpy_dtod = kCopyOnStream;

  executor.get_event_status = [](auto...) { return SE_EVENT_COMPLETE; };
  executor.host_callback = [](auto, auto, auto callback, auto argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return true;
  };
  [](auto&... functions) { ((functions = kNothing), ...); }(
      executor.create_stream, executor.destroy_stream, executor.create_stream_dependency,
      executor.get_stream_status, executor.create_event, executor.destroy_event, executor.record_event,
      executor.wait_for_event, executor.create_timer, executor.destroy_timer, executor.start_timer,
      executor.stop_timer, executor.block_host_for_event, executor.block_host_until_done,
      executor.synchronize_all_activity, executor.mem_zero, executor.memset, executor.memset32);
}

void compute(void*, TF_OpKernelContext* context) {
  TF_Status* status = TF_NewStatus();
  const std::int64_t sizes[] = {1, 1, 1, 1};
  TF_Tensor* output = TF_AllocateOutput(context, 0, TF_FLOAT, sizes, 4, sizeof(float), status);
  *static_cast<float*>(TF_TensorData(output)) = -1;
  TF_DeleteTensor(output);
  TF_DeleteStatus(status);
}

}  // namespace

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  params->platform->name = "STAND_IN";
  params->platform->type = std::getenv("STAND_IN_TYPE");
  params->destroy_platform = kNothing;
  params->destroy_platform_fns = kNothing;

  SP_PlatformFns& platform = *params->platform_fns;
  platform.get_device_count = [](auto, auto count, auto) { *count = 1; };
  platform.create_stream_executor = create_executor;
  platform.create_timer_fns = [](auto, auto timer, auto) {
    timer->nanoseconds = [](auto) -> std::uint64_t { return 0; };
  };
  [](auto&... functions) {
    ((functions = kNothing), ...);
  }(platform.create_device, platform.destroy_device, platform.create_device_fns, platform.destroy_device_fns,
    platform.destroy_stream_executor, platform.destroy_timer_fns);
}

void TF_InitKernel() {
  TF_Status* status = TF_NewStatus();
  const char* type = std::getenv("STAND_IN_TYPE");
  TF_RegisterKernelBuilder(
      "StandIn", TF_NewKernelBuilder("Conv2DBackpropInput", type, nullptr, compute, nullptr), status);
  TF_DeleteStatus(status);
}
