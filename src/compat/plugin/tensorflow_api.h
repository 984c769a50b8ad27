// The few functions of TensorFlow's C API that the plugin calls. They are declared here and looked up when
// the plugin is loaded, so that it builds without TensorFlow and serves whichever one the process has.
//
// A kernel also runs while TensorFlow optimizes a graph, in a context with little more than its inputs and an
// allocator. Before adding a function that takes a Context, read which of its pointers that function follows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "retrograd/tensorflow_types.h"

namespace retrograd::tf::plugin {

// TF_KernelBuilder, TF_OpKernelConstruction, TF_OpKernelContext, TF_Status and TF_Tensor.
struct Builder;
struct Construction;
struct Context;
struct RawStatus;
struct RawTensor;

// The start of a TF_Buffer.
struct Buffer {
  [[nodiscard]] std::string_view bytes() const { return {static_cast<const char*>(data), length}; }

  const void* data;
  std::size_t length;
};

// Throws std::runtime_error if TensorFlow is not loaded or lacks the function.
void* find_function(const char* name);

template <class Signature>
class Function;
template <class Result, class... Arguments>
class Function<Result(Arguments...)> {
 public:
  explicit Function(const char* name) : address_(reinterpret_cast<Address>(find_function(name))) {}
  Result operator()(Arguments... arguments) const { return address_(arguments...); }

 private:
  using Address = Result (*)(Arguments...);
  Address address_;
};

struct Api {
  Function<RawStatus*()> new_status{"TF_NewStatus"};
  Function<void(RawStatus*)> delete_status{"TF_DeleteStatus"};
  Function<void(RawStatus*, StatusCode, const char*)> set_status{"TF_SetStatus"};
  Function<StatusCode(const RawStatus*)> code{"TF_GetCode"};
  Function<const char*(const RawStatus*)> message{"TF_Message"};

  Function<Builder*(const char*, const char*, void* (*)(Construction*), void (*)(void*, Context*),
                    void (*)(void*))>
      new_builder{"TF_NewKernelBuilder"};
  Function<void(Builder*, const char*, DataType, RawStatus*)> constrain_type{
      "TF_KernelBuilder_TypeConstraint"};
  Function<void(Builder*, std::int32_t)> set_priority{"TF_KernelBuilder_Priority"};
  Function<void(Builder*, const char*)> set_label{"TF_KernelBuilder_Label"};
  Function<void(const char*, Builder*, RawStatus*)> register_kernel{"TF_RegisterKernelBuilder"};
  Function<Buffer*(const char*, RawStatus*)> registered_kernels{"TF_GetRegisteredKernelsForOp"};

  Function<void(Construction*, const char*, std::int32_t*, std::int32_t*, RawStatus*)> attribute_size{
      "TF_OpKernelConstruction_GetAttrSize"};
  Function<void(Construction*, const char*, char*, std::size_t, RawStatus*)> string_attribute{
      "TF_OpKernelConstruction_GetAttrString"};
  Function<void(Construction*, const char*, std::int64_t*, int, RawStatus*)> list_attribute{
      "TF_OpKernelConstruction_GetAttrInt64List"};
  Function<void(Construction*, RawStatus*)> fail_construction{"TF_OpKernelConstruction_Failure"};

  Function<void(Context*, int, RawTensor**, RawStatus*)> input{"TF_GetInput"};
  Function<RawTensor*(Context*, int, DataType, const std::int64_t*, int, std::size_t, RawStatus*)>
      allocate_output{"TF_AllocateOutput"};
  Function<std::int64_t(Context*)> step_id{"TF_StepId"};
  // Crashes in some contexts: see thread_limit.cpp.
  Function<void(Context*, Buffer*, RawStatus*)> serialized_config{"TF_GetSerializedConfigProto"};
  Function<void(Context*, RawStatus*)> fail_context{"TF_OpKernelContext_Failure"};

  Function<DataType(const RawTensor*)> type{"TF_TensorType"};
  Function<int(const RawTensor*)> rank{"TF_NumDims"};
  Function<std::int64_t(const RawTensor*, int)> size{"TF_Dim"};
  Function<void*(const RawTensor*)> data{"TF_TensorData"};
  Function<void(RawTensor*)> delete_tensor{"TF_DeleteTensor"};

  Function<Buffer*()> new_buffer{"TF_NewBuffer"};
  Function<void(Buffer*)> delete_buffer{"TF_DeleteBuffer"};
};

const Api& api();

struct Release {
  void operator()(RawStatus* status) const { api().delete_status(status); }
  void operator()(RawTensor* tensor) const { api().delete_tensor(tensor); }
  void operator()(Buffer* buffer) const { api().delete_buffer(buffer); }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

}  // namespace retrograd::tf::plugin
