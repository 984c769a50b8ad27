// The types that a call of a TensorFlow operator mentions, with TensorFlow's names and without its graph.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "retrograd/error.h"
#include "retrograd/executor.h"
#include "retrograd/export.h"
#include "retrograd/view.h"

// NOLINTBEGIN(readability-identifier-naming): the names are TensorFlow's.

namespace retrograd::tf {

using StringPiece = std::string_view;
using int32 = std::int32_t;

namespace gtl {
/// It owns its values, so an Attrs may outlive the braced list that it was given.
template <class T>
class ArraySlice : public std::vector<T> {
 public:
  ArraySlice() = default;
  ArraySlice(std::initializer_list<T> values) : std::vector<T>(values) {}
  ArraySlice(const T* values, std::size_t count) : std::vector<T>(values, values + count) {}
  template <std::convertible_to<std::span<const T>> Range>
  ArraySlice(const Range& values) : std::vector<T>(std::begin(values), std::end(values)) {}
};
}  // namespace gtl

enum DataType : int { DT_FLOAT = 1, DT_DOUBLE = 2, DT_INT32 = 3, DT_BFLOAT16 = 14, DT_HALF = 19 };

template <class T>
concept Native = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int32_t>;

template <Native T>
inline constexpr DataType kDataTypeOf = std::integral<T> ? DT_INT32 : (sizeof(T) == 4 ? DT_FLOAT : DT_DOUBLE);

enum class StatusCode : int { kOk = 0, kInvalidArgument = 3, kResourceExhausted = 8, kInternal = 13 };

class RETROGRAD_API Status {
 public:
  Status() = default;
  Status(StatusCode code, StringPiece message) : code_(code), message_(message) {}

  [[nodiscard]] bool ok() const { return code_ == StatusCode::kOk; }
  [[nodiscard]] StatusCode code() const { return code_; }
  [[nodiscard]] const std::string& message() const { return message_; }
  /// "OK", or the code's name and the message.
  [[nodiscard]] std::string ToString() const;
  friend std::ostream& operator<<(std::ostream& stream, const Status& status) {
    return stream << status.ToString();
  }

 private:
  StatusCode code_ = StatusCode::kOk;
  std::string message_;
};

/// A scope and those made from it share a status, which keeps the first error. After an error, operators do
/// nothing. Many threads may use one scope.
class RETROGRAD_API Scope {
 public:
  static Scope NewRootScope();
  // No moves, so that a scope always has a status.
  Scope(const Scope&) = default;
  Scope& operator=(const Scope&) = default;
  ~Scope() = default;

  /// The names appear in error messages.
  [[nodiscard]] Scope NewSubScope(StringPiece name) const;
  [[nodiscard]] Scope WithOpName(StringPiece name) const;
  /// Joins pieces of text and integers into the name.
  template <class Next, class... Rest>
  [[nodiscard]] Scope WithOpName(StringPiece start, const Next& next, const Rest&... rest) const {
    if constexpr (std::integral<Next>) {
      return WithOpName(start, std::to_string(next), rest...);
    } else {
      return WithOpName(std::string(start).append(next), rest...);
    }
  }
  /// Not in TensorFlow: the operators of the new scope run on `executor`. Null is the default one.
  [[nodiscard]] Scope WithExecutor(Executor* executor) const;

  [[nodiscard]] bool ok() const { return status().ok(); }
  [[nodiscard]] Status status() const;
  void UpdateStatus(const Status& status) const;

 private:
  friend class Evaluation;
  struct Shared;
  Scope() = default;

  std::shared_ptr<Shared> shared_;
  std::string path_;
  std::string op_name_;
  Executor* executor_ = nullptr;
};

/// Up to kMaxRank sizes. A negative size, or more than 2^48 elements, throws InvalidArgument.
class RETROGRAD_API TensorShape {
 public:
  TensorShape() = default;
  TensorShape(std::initializer_list<std::int64_t> sizes)
      : TensorShape(std::span(sizes.begin(), sizes.size())) {}
  template <std::convertible_to<std::span<const std::int64_t>> Range>
  explicit TensorShape(const Range& sizes) : sizes_(checked(sizes)) {}

  [[nodiscard]] int dims() const { return sizes_.rank(); }
  [[nodiscard]] std::int64_t dim_size(int axis) const;
  [[nodiscard]] const Shape& dim_sizes() const { return sizes_; }
  [[nodiscard]] std::int64_t num_elements() const;
  friend bool operator==(const TensorShape&, const TensorShape&) = default;

 private:
  static Shape checked(std::span<const std::int64_t> sizes);
  Shape sizes_;
};

/// A tensor's elements in row-major order.
template <class T>
struct Flat : std::span<T> {
  T& operator()(std::int64_t i) const { return (*this)[static_cast<std::size_t>(i)]; }
  void setConstant(T value) const { std::fill(this->begin(), this->end(), value); }
  void setZero() const { setConstant(0); }
};

/// Row-major and without gaps. Copies share their elements.
class RETROGRAD_API Tensor {
 public:
  /// No elements.
  Tensor() = default;
  /// The elements start with no particular values.
  Tensor(DataType dtype, const TensorShape& shape);
  /// Not in TensorFlow: a tensor on the caller's memory, which must outlive it and its copies.
  static Tensor Borrow(DataType dtype, const TensorShape& shape, void* data);

  [[nodiscard]] DataType dtype() const { return dtype_; }
  [[nodiscard]] const TensorShape& shape() const { return shape_; }
  [[nodiscard]] int dims() const { return shape_.dims(); }
  [[nodiscard]] std::int64_t dim_size(int axis) const { return shape_.dim_size(axis); }
  [[nodiscard]] std::int64_t NumElements() const { return shape_.num_elements(); }
  [[nodiscard]] std::size_t TotalBytes() const;
  [[nodiscard]] void* data() const { return data_.get(); }

  /// Throws InvalidType unless T is the tensor's type. 16-bit elements are reached through data().
  template <Native T>
  Flat<T> flat() {
    return {{static_cast<T*>(data_as(kDataTypeOf<T>)), static_cast<std::size_t>(NumElements())}};
  }
  template <Native T>
  [[nodiscard]] Flat<const T> flat() const {
    return {{static_cast<const T*>(data_as(kDataTypeOf<T>)), static_cast<std::size_t>(NumElements())}};
  }

 private:
  [[nodiscard]] void* data_as(DataType dtype) const;

  DataType dtype_ = DT_FLOAT;
  TensorShape shape_{0};
  std::shared_ptr<void> data_;
};

/// An operator's result, already computed. After an error it has no elements.
class Output {
 public:
  Output() = default;
  explicit Output(Tensor tensor) : tensor_(std::move(tensor)) {}

  [[nodiscard]] DataType type() const { return tensor_.dtype(); }
  /// Not in TensorFlow, where a session fetches it.
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
};

/// An operator's argument: an Output, a Tensor, a number, or braced lists of numbers.
class RETROGRAD_API Input {
 public:
  /// A fault is kept in `status`, and reaches the scope of the operator that is given it.
  struct RETROGRAD_API Initializer {
    Initializer(Tensor value) : tensor(std::move(value)) {}
    /// `value` in every element.
    template <Native T>
    Initializer(T value, const TensorShape& shape = {}) : tensor(kDataTypeOf<T>, shape) {
      tensor.flat<T>().setConstant(value);
    }
    template <Native T>
    Initializer(std::initializer_list<T> values) : Initializer(values, TensorShape{std::ssize(values)}) {}
    template <Native T>
    Initializer(std::initializer_list<T> values, const TensorShape& shape)
        : Initializer(kDataTypeOf<T>, values.begin(), std::ssize(values), shape) {}
    /// Stacks its parts along a new first axis.
    Initializer(std::initializer_list<Initializer> parts);

    /// Not in TensorFlow: what Const<T> does. It converts float, double and int32 to float or double.
    [[nodiscard]] Initializer cast(DataType dtype) const;

    Status status;
    Tensor tensor;

   private:
    Initializer(DataType dtype, const void* values, std::int64_t count, const TensorShape& shape);
  };

  Input(Initializer value) : value_(std::move(value)) {}
  Input(std::initializer_list<Initializer> parts) : value_(parts) {}
  Input(const Tensor& tensor) : value_(tensor) {}
  Input(const Output& output) : value_(output.tensor()) {}
  template <Native T>
  Input(T value) : value_(value) {}

  [[nodiscard]] const Status& status() const { return value_.status; }
  [[nodiscard]] const Tensor& tensor() const { return value_.tensor; }

 private:
  Initializer value_;
};

}  // namespace retrograd::tf

// NOLINTEND(readability-identifier-naming)
