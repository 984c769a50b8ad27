// Compiles only if the plugin's declarations agree with TensorFlow's headers. FUNCTIONS is a CHECK for each
// member of Api.
#include <cstddef>
#include <type_traits>

#include "compat/plugin/tensorflow_api.h"
#include "tensorflow/c/kernels.h"

namespace retrograd::tf::plugin {

// A type of ours, in TensorFlow's names.
template <class T>
struct Theirs : std::type_identity<T> {};
template <class T>
using TheirType = typename Theirs<T>::type;

template <class T>
struct Theirs<T*> : std::type_identity<TheirType<T>*> {};
template <class T>
struct Theirs<const T> : std::type_identity<const TheirType<T>> {};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...)> : std::type_identity<TheirType<Result>(TheirType<Arguments>...)> {};
template <class Signature>
struct Theirs<Function<Signature>> : Theirs<Signature> {};

#define SAME_TYPE(ours, theirs) \
  template <>                   \
  struct Theirs<ours> : std::type_identity<theirs> {}
SAME_TYPE(Buffer, TF_Buffer);
SAME_TYPE(Builder, TF_KernelBuilder);
SAME_TYPE(Construction, TF_OpKernelConstruction);
SAME_TYPE(Context, TF_OpKernelContext);
SAME_TYPE(DataType, TF_DataType);
SAME_TYPE(RawStatus, TF_Status);
SAME_TYPE(RawTensor, TF_Tensor);
SAME_TYPE(StatusCode, TF_Code);

#define CHECK(member, name) \
  static_assert(std::is_same_v<TheirType<decltype(Api::member)>, decltype(name)>, #name);
FUNCTIONS

static_assert(offsetof(Buffer, data) == offsetof(TF_Buffer, data));
static_assert(offsetof(Buffer, length) == offsetof(TF_Buffer, length));
static_assert(std::is_same_v<decltype(Buffer::length), decltype(TF_Buffer::length)>);

template <class Ours>
constexpr bool same_value(Ours ours, TheirType<Ours> theirs) {
  return sizeof(ours) == sizeof(theirs) && static_cast<int>(ours) == static_cast<int>(theirs);
}
static_assert(same_value(DT_FLOAT, TF_FLOAT));
static_assert(same_value(DT_DOUBLE, TF_DOUBLE));
static_assert(same_value(DT_INT32, TF_INT32));
static_assert(same_value(DT_BFLOAT16, TF_BFLOAT16));
static_assert(same_value(DT_HALF, TF_HALF));
static_assert(same_value(StatusCode::kOk, TF_OK));
static_assert(same_value(StatusCode::kInvalidArgument, TF_INVALID_ARGUMENT));
static_assert(same_value(StatusCode::kResourceExhausted, TF_RESOURCE_EXHAUSTED));
static_assert(same_value(StatusCode::kInternal, TF_INTERNAL));

}  // namespace retrograd::tf::plugin
