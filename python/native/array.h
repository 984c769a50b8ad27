// NumPy arrays, torch tensors and other DLPack objects as views, without a copy.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>

#include "arguments.h"
#include "retrograd/device.h"
#include "retrograd/executor.h"
#include "retrograd/view.h"

namespace retrograd::python {

/// Keeps the memory alive. Create and destroy it under the GIL; view() needs none.
class Array {
 public:
  static Array input(const Argument& argument) { return {argument, false, false}; }
  static std::optional<Array> optional_input(const Argument& argument) {
    return argument.is_none() ? std::nullopt : std::optional(input(argument));
  }
  /// These two may also be on a CUDA device.
  static Array operand(const Argument& argument) { return {argument, false, true}; }
  static std::optional<Array> optional_operand(const Argument& argument);

  /// `out` if it is given, else a new array with this one's layout: a tensor for a tensor, otherwise NumPy's.
  [[nodiscard]] Array output(const Argument& out, const Shape& shape, DType dtype) const;
  [[nodiscard]] Array output(const Argument& out, const Shape& shape) const {
    return output(out, shape, view_.dtype());
  }

  /// The Python object of an output that has been written.
  [[nodiscard]] nb::object result() const;

  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] const Shape& shape() const { return view_.shape(); }

  /// PyTorch's threads for a tensor, otherwise the default.
  [[nodiscard]] Executor* executor() const;

  /// The GPU that holds the array, if one does, with the stream on which the array is ready.
  [[nodiscard]] std::optional<Device> device() const;

 private:
  Array(const Argument& argument, bool writable, bool allows_cuda);

  void import_numpy(const Argument& argument, bool writable);
  void import_tensor(const Argument& argument, bool writable);
  void import_dlpack(const Argument& argument, nb::handle exporter, bool writable);
  void import_description(const Argument& argument, const nb::dlpack::dltensor& tensor);

  nb::object object_;
  nb::ndarray<nb::ro> exported_;
  View view_;
  int cuda_ordinal_ = 0;
  bool allows_cuda_;
  bool is_tensor_ = false;
  bool is_new_ = false;
};

inline std::optional<ConstView> view_of(const std::optional<Array>& array) {
  return array ? std::optional<ConstView>(array->view()) : std::nullopt;
}

}  // namespace retrograd::python
