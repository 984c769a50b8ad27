// The library declares the drivers' functions and constants itself. Here they are held against the vendors'
// headers, at compile time.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <cuda.h>
#include <nvrtc.h>

#include <cstddef>
#include <type_traits>

#include "gpu/runtime/cuda_api.h"
#include "gpu/runtime/opencl_api.h"

namespace retrograd::gpu {
namespace {

// Whether a value of the one type is passed as one of the other is. A void* stands for any pointer.
template <class Ours, class Theirs>
constexpr bool is_passed_alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using Target = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    if constexpr (std::is_void_v<Target>) {
      return true;
    } else {
      return is_passed_alike<Target, std::remove_cv_t<std::remove_pointer_t<Theirs>>>();
    }
  } else {
    return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>;
  }
}

template <class Api, class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool agrees(OurResult (*Api::*)(Ours...), TheirResult (*)(Theirs...)) {
  return is_passed_alike<OurResult, TheirResult>() && (is_passed_alike<Ours, Theirs>() && ...);
}

static_assert(!is_passed_alike<int*, std::size_t*>() && !is_passed_alike<void*, std::size_t>());

}  // namespace

namespace cuda {

static_assert(sizeof(PoolProperties) == sizeof(CUmemPoolProps));
static_assert(kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kHasPools == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
static_assert(kPointerMemoryType == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
static_assert(kPointerDeviceOrdinal == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(kMemoryTypeDevice == CU_MEMORYTYPE_DEVICE);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);
static_assert(kPoolReleaseThreshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);

static_assert(agrees(&Api::init, cuInit));
static_assert(agrees(&Api::get_version, cuDriverGetVersion));
static_assert(agrees(&Api::get_error_string, cuGetErrorString));
static_assert(agrees(&Api::get_device_count, cuDeviceGetCount));
static_assert(agrees(&Api::get_device, cuDeviceGet));
static_assert(agrees(&Api::get_device_name, cuDeviceGetName));
static_assert(agrees(&Api::get_device_attribute, cuDeviceGetAttribute));
static_assert(agrees(&Api::retain_primary_context, cuDevicePrimaryCtxRetain));
static_assert(agrees(&Api::push_context, cuCtxPushCurrent_v2));
static_assert(agrees(&Api::pop_context, cuCtxPopCurrent_v2));
static_assert(agrees(&Api::synchronize_context, cuCtxSynchronize));
static_assert(agrees(&Api::create_stream, cuStreamCreate));
static_assert(agrees(&Api::get_stream_context, cuStreamGetCtx));
static_assert(agrees(&Api::is_capturing, cuStreamIsCapturing));
static_assert(agrees(&Api::synchronize_stream, cuStreamSynchronize));
static_assert(agrees(&Api::allocate, cuMemAlloc_v2));
static_assert(agrees(&Api::free, cuMemFree_v2));
static_assert(agrees(&Api::create_pool, cuMemPoolCreate));
static_assert(agrees(&Api::set_pool_attribute, cuMemPoolSetAttribute));
static_assert(agrees(&Api::allocate_async, cuMemAllocFromPoolAsync));
static_assert(agrees(&Api::free_async, cuMemFreeAsync));
static_assert(agrees(&Api::copy_to_device, cuMemcpyHtoDAsync_v2));
static_assert(agrees(&Api::copy_to_host, cuMemcpyDtoHAsync_v2));
static_assert(agrees(&Api::get_pointer_attributes, cuPointerGetAttributes));
static_assert(agrees(&Api::load_module, cuModuleLoadData));
static_assert(agrees(&Api::get_function, cuModuleGetFunction));
static_assert(agrees(&Api::launch, cuLaunchKernel));
static_assert(agrees(&NvrtcApi::get_error_string, nvrtcGetErrorString));
static_assert(agrees(&NvrtcApi::count_architectures, nvrtcGetNumSupportedArchs));
static_assert(agrees(&NvrtcApi::get_architectures, nvrtcGetSupportedArchs));
static_assert(agrees(&NvrtcApi::create_program, nvrtcCreateProgram));
static_assert(agrees(&NvrtcApi::destroy_program, nvrtcDestroyProgram));
static_assert(agrees(&NvrtcApi::compile, nvrtcCompileProgram));
static_assert(agrees(&NvrtcApi::get_log_size, nvrtcGetProgramLogSize));
static_assert(agrees(&NvrtcApi::get_log, nvrtcGetProgramLog));
static_assert(agrees(&NvrtcApi::get_cubin_size, nvrtcGetCUBINSize));
static_assert(agrees(&NvrtcApi::get_cubin, nvrtcGetCUBIN));
static_assert(agrees(&NvrtcApi::get_ptx_size, nvrtcGetPTXSize));
static_assert(agrees(&NvrtcApi::get_ptx, nvrtcGetPTX));

}  // namespace cuda

namespace opencl {

static_assert(kAllocationFailure == CL_MEM_OBJECT_ALLOCATION_FAILURE);
static_assert(kOutOfHostMemory == CL_OUT_OF_HOST_MEMORY);
static_assert(kInvalidBufferSize == CL_INVALID_BUFFER_SIZE);
static_assert(kDeviceType == CL_DEVICE_TYPE);
static_assert(kDeviceTypeCpu == CL_DEVICE_TYPE_CPU);
static_assert(kDeviceTypeGpu == CL_DEVICE_TYPE_GPU);
static_assert(kDeviceTypeAll == CL_DEVICE_TYPE_ALL);
static_assert(kQueueOutOfOrder == CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
static_assert(kMemReadWrite == CL_MEM_READ_WRITE);
static_assert(kMemCopyHostPointer == CL_MEM_COPY_HOST_PTR);
static_assert(kDeviceMaxComputeUnits == CL_DEVICE_MAX_COMPUTE_UNITS);
static_assert(kDeviceName == CL_DEVICE_NAME);
static_assert(kDevicePlatform == CL_DEVICE_PLATFORM);
static_assert(kContextPlatform == CL_CONTEXT_PLATFORM);
static_assert(kQueueContext == CL_QUEUE_CONTEXT);
static_assert(kQueueDevice == CL_QUEUE_DEVICE);
static_assert(kQueueProperties == CL_QUEUE_PROPERTIES);
static_assert(kMemSize == CL_MEM_SIZE);
static_assert(kMemContext == CL_MEM_CONTEXT);
static_assert(kProgramBuildLog == CL_PROGRAM_BUILD_LOG);

static_assert(agrees(&Api::get_platform_ids, clGetPlatformIDs));
static_assert(agrees(&Api::get_device_ids, clGetDeviceIDs));
static_assert(agrees(&Api::get_device_info, clGetDeviceInfo));
static_assert(agrees(&Api::create_context, clCreateContext));
static_assert(agrees(&Api::retain_context, clRetainContext));
static_assert(agrees(&Api::release_context, clReleaseContext));
static_assert(agrees(&Api::create_queue, clCreateCommandQueue));
static_assert(agrees(&Api::get_queue_info, clGetCommandQueueInfo));
static_assert(agrees(&Api::retain_queue, clRetainCommandQueue));
static_assert(agrees(&Api::release_queue, clReleaseCommandQueue));
static_assert(agrees(&Api::finish, clFinish));
static_assert(agrees(&Api::create_buffer, clCreateBuffer));
static_assert(agrees(&Api::get_memory_info, clGetMemObjectInfo));
static_assert(agrees(&Api::retain_memory, clRetainMemObject));
static_assert(agrees(&Api::release_memory, clReleaseMemObject));
static_assert(agrees(&Api::enqueue_write, clEnqueueWriteBuffer));
static_assert(agrees(&Api::enqueue_read, clEnqueueReadBuffer));
static_assert(agrees(&Api::create_program, clCreateProgramWithSource));
static_assert(agrees(&Api::build_program, clBuildProgram));
static_assert(agrees(&Api::get_build_info, clGetProgramBuildInfo));
static_assert(agrees(&Api::release_program, clReleaseProgram));
static_assert(agrees(&Api::create_kernel, clCreateKernel));
static_assert(agrees(&Api::set_kernel_argument, clSetKernelArg));
static_assert(agrees(&Api::enqueue_kernel, clEnqueueNDRangeKernel));
static_assert(agrees(&Api::release_kernel, clReleaseKernel));

}  // namespace opencl
}  // namespace retrograd::gpu
