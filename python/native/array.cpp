#include "array.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <string>

#include "layout.h"
#include "pytorch.h"

namespace retrograd::python {
namespace {

// NumPy's PyArrayInterface. Unlike its DLPack and buffer exports, this one also carries ml_dtypes' bfloat16.
struct ArrayInterface {
  static constexpr int kNativeByteOrder = 0x200;
  static constexpr int kWritable = 0x400;

  int two;
  int rank;
  char kind;
  int element_size;
  int flags;
  const std::int64_t* shape;
  const std::int64_t* byte_strides;
  void* data;
};
static_assert(sizeof(std::intptr_t) == sizeof(std::int64_t));

// Not a function-local constant: an import can release the GIL, and would deadlock on that constant's guard.
nb::handle numpy_array_type() {
  static nb::handle type;
  if (!type.is_valid()) type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return type;
}

[[noreturn]] void refuse_type(const Argument& argument) {
  const nb::str name(nb::getattr(argument.value(), "dtype", nb::str("of another type")));
  argument.fail(PyExc_TypeError,
                std::string("is ") + name.c_str() + ", but must be float32, float16, bfloat16 or float64");
}

Shape checked_shape(const Argument& argument, const std::int64_t* sizes, int rank) {
  if (rank < 1 || rank > kMaxRank) {
    argument.fail(PyExc_ValueError, "has rank " + std::to_string(rank) + ", but must have rank 1 to 8");
  }
  return Shape(std::span(sizes, rank));
}

DType numpy_dtype(const Argument& argument, const ArrayInterface& array) {
  if ((array.flags & ArrayInterface::kNativeByteOrder) == 0) {
    argument.fail(PyExc_TypeError, "has its bytes swapped, but must be in this machine's byte order");
  }
  if (array.kind == 'f' && array.element_size == 4) return DType::float32;
  if (array.kind == 'f' && array.element_size == 8) return DType::float64;
  const nb::str name(argument.value().attr("dtype").attr("type").attr("__name__"));
  if (std::string_view(name.c_str()) == "float16") return DType::float16;
  if (std::string_view(name.c_str()) == "bfloat16") return DType::bfloat16;
  refuse_type(argument);
}

DType dlpack_dtype(const Argument& argument, nb::dlpack::dtype dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto is = [&](Code code, int bits) {
    return static_cast<Code>(dtype.code) == code && dtype.bits == bits && dtype.lanes == 1;
  };
  if (is(Code::Float, 32)) return DType::float32;
  if (is(Code::Float, 16)) return DType::float16;
  if (is(Code::Bfloat, 16)) return DType::bfloat16;
  if (is(Code::Float, 64)) return DType::float64;
  refuse_type(argument);
}

// An export that names a stream makes that stream wait until the array is ready. nanobind's names none, which
// some exporters take for the default stream, and others for no wait at all.
void order_before_call(nb::handle exporter) {
  if (!nb::hasattr(exporter, "__dlpack_device__")) return;
  const nb::object place = exporter.attr("__dlpack_device__")();
  if (!place[0].equal(nb::int_(nb::device::cuda::value))) return;
  // DLPack calls the default stream 1.
  const std::uintptr_t stream = std::max<std::uintptr_t>(pytorch::current_stream(nb::cast<int>(place[1])), 1);
  const nb::object export_to = exporter.attr("__dlpack__");
  try {
    export_to(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    export_to(nb::arg("stream") = stream);
  }
}

std::int64_t byte_count(const Shape& shape, DType dtype) {
  return std::accumulate(shape.begin(), shape.end(), element_size(dtype), std::multiplies<>());
}

nb::object allocate_numpy(const Shape& shape, Strides strides, DType dtype) {
  constexpr std::uintptr_t kCacheLine = 64;
  constexpr std::int64_t kWorthAligning = 16'384;
  const std::string name = to_string(dtype);
  const nb::object type = dtype == DType::bfloat16 ? nb::module_::import_("ml_dtypes").attr("bfloat16")
                                                   : nb::object(nb::str(name.c_str()));
  for (int axis = 0; axis < strides.rank(); ++axis) strides[axis] *= element_size(dtype);

  const nb::handle array = numpy_array_type();
  const std::int64_t bytes = byte_count(shape, dtype);
  if (bytes == 0) return array(to_tuple(shape), type);
  if (bytes < kWorthAligning) return array(to_tuple(shape), type, nb::none(), 0, to_tuple(strides));
  // NumPy aligns to 16 bytes, which would split every wide store over two cache lines.
  const nb::object memory = array(bytes + kCacheLine, "uint8");
  const nb::capsule interface(nb::borrow<nb::capsule>(memory.attr("__array_struct__")));
  const auto address = reinterpret_cast<std::uintptr_t>(static_cast<ArrayInterface*>(interface.data())->data);
  return array(to_tuple(shape), type, memory, -address % kCacheLine, to_tuple(strides));
}

}  // namespace

Array::Array(const Argument& argument, bool writable, bool allows_cuda)
    : object_(nb::borrow(argument.value())), allows_cuda_(allows_cuda) {
  if (PyObject_TypeCheck(object_.ptr(), reinterpret_cast<PyTypeObject*>(numpy_array_type().ptr())) != 0) {
    import_numpy(argument, writable);
  } else if (pytorch::is_tensor(object_)) {
    import_tensor(argument, writable);
  } else {
    import_dlpack(argument, object_, writable);
  }
}

void Array::import_numpy(const Argument& argument, bool writable) {
  if (!object_.type().is(numpy_array_type()) && nb::hasattr(object_, "mask")) {
    argument.fail(PyExc_TypeError, "is a masked array, whose mask would be ignored; pass its filled()");
  }
  const auto interface = nb::borrow<nb::capsule>(object_.attr("__array_struct__"));
  const auto& array = *static_cast<const ArrayInterface*>(interface.data());
  const DType dtype = numpy_dtype(argument, array);
  const Shape shape = checked_shape(argument, array.shape, array.rank);
  if (writable && (array.flags & ArrayInterface::kWritable) == 0)
    argument.fail(PyExc_ValueError, "is read-only");
  Strides strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t bytes = array.byte_strides[axis];
    if (shape[axis] > 1 && bytes % array.element_size != 0) {
      argument.fail(PyExc_ValueError, "has a stride of " + std::to_string(bytes) +
                                          " bytes, which is not a whole number of elements");
    }
    strides[axis] = bytes / array.element_size;
  }
  view_ = View(array.data, dtype, shape, strides);
}

void Array::import_tensor(const Argument& argument, bool writable) {
  is_tensor_ = true;
  if (pytorch::is_negated(object_)) {
    if (writable) argument.fail(PyExc_ValueError, "is a lazily negated view, which cannot be written to");
    object_ = object_.attr("resolve_neg")();
  }
  nb::dlpack::dltensor description;
  bool is_described = false;
  try {
    is_described = pytorch::describe(object_, description);
  } catch (const nb::python_error& error) {
    const std::string reason = nb::str(error.value()).c_str();
    argument.fail(PyExc_TypeError,
                  "must be a dense tensor in memory: " + reason.substr(0, reason.find('\n')));
  }
  if (is_described) {
    import_description(argument, description);
  } else {
    import_dlpack(argument, object_.attr("detach")(), writable);
  }
}

void Array::import_dlpack(const Argument& argument, nb::handle exporter, bool writable) {
  if (allows_cuda_) order_before_call(exporter);
  if (exporter.is_none() || !nb::try_cast(exporter, exported_, false)) {
    argument.fail(PyExc_TypeError, std::string("is of type ") + nb::inst_name(exporter).c_str() +
                                       ", but must be a NumPy array, a torch tensor or a DLPack exporter");
  }
  if (nb::ndarray<> target; writable && !nb::try_cast(exporter, target, false)) {
    argument.fail(PyExc_ValueError, "is read-only");
  }
  import_description(argument, {.data = const_cast<void*>(exported_.data()),
                                .device = {exported_.device_type(), exported_.device_id()},
                                .ndim = static_cast<std::int32_t>(exported_.ndim()),
                                .dtype = exported_.dtype(),
                                .shape = const_cast<std::int64_t*>(exported_.shape_ptr()),
                                .strides = const_cast<std::int64_t*>(exported_.stride_ptr())});
}

void Array::import_description(const Argument& argument, const nb::dlpack::dltensor& tensor) {
  const bool is_cuda = allows_cuda_ && tensor.device.device_type == nb::device::cuda::value;
  if (!is_cuda && tensor.device.device_type != nb::device::cpu::value) {
    const nb::str device(nb::getattr(argument.value(), "device", nb::str("another device")));
    argument.fail(PyExc_ValueError, std::string("is on ") + device.c_str() + ", but must be on the CPU" +
                                        (allows_cuda_ ? " or a CUDA device" : ""));
  }
  const Shape shape = checked_shape(argument, tensor.shape, tensor.ndim);
  view_ = {
      static_cast<std::byte*>(tensor.data) + tensor.byte_offset, dlpack_dtype(argument, tensor.dtype), shape,
      tensor.strides != nullptr ? Strides(std::span(tensor.strides, tensor.ndim)) : packed_strides(shape)};
  if (is_cuda) view_ = view_.on_device();
  cuda_ordinal_ = tensor.device.device_id;
}

std::optional<Array> Array::optional_operand(const Argument& argument) {
  return argument.is_none() ? std::nullopt : std::optional(operand(argument));
}

Array Array::output(const Argument& out, const Shape& shape, DType dtype) const {
  if (!out.is_none()) {
    Array given(out, true, allows_cuda_);
    if (given.shape() != shape) {
      out.fail(PyExc_ValueError,
               "is " + to_string(given.shape()) + ", but the result is " + to_string(shape));
    }
    return given;
  }
  if (view_.is_on_device() && !is_tensor_) {
    out.fail(PyExc_ValueError, "must be given, since dy is on a GPU and is not a torch tensor");
  }
  const Strides strides = strides_like(view_, shape);
  nb::object object;
  try {
    object = is_tensor_ ? pytorch::allocate(object_, shape, strides,
                                            dtype == view_.dtype() ? nullptr : to_string(dtype).c_str())
                        : allocate_numpy(shape, strides, dtype);
  } catch (const nb::python_error& error) {
    // PyTorch reports exhausted memory as a RuntimeError.
    const bool is_exhausted =
        error.matches(PyExc_MemoryError) ||
        std::string_view(nb::str(error.value()).c_str()).find("allocate memory") != std::string::npos;
    if (!is_exhausted) throw;
    out.fail(PyExc_MemoryError, "would be " + to_string(shape) + ", and there is no memory for its " +
                                    std::to_string(byte_count(shape, dtype)) + " bytes");
  }
  Array fresh(out.with(object), true, allows_cuda_);
  fresh.is_new_ = true;
  return fresh;
}

nb::object Array::result() const {
  if (is_tensor_ && !is_new_) pytorch::mark_changed(object_);
  return object_;
}

Executor* Array::executor() const { return is_tensor_ ? pytorch::executor() : nullptr; }

std::optional<Device> Array::device() const {
  if (!view_.is_on_device()) return std::nullopt;
  return Device::from_cuda_stream(cuda_ordinal_,
                                  reinterpret_cast<void*>(pytorch::current_stream(cuda_ordinal_)));
}

}  // namespace retrograd::python
