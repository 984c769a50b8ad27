// Views describe memory that the caller owns. Axes are always in logical order (N, C, H, W), so NHWC, NCHW,
// HWIO, slices and broadcasts differ only in their strides.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <type_traits>

#include "retrograd/export.h"

namespace retrograd {

inline constexpr int kMaxRank = 8;

enum class DType : std::uint8_t { float32, float16, bfloat16, float64 };

/// Bytes per element.
constexpr std::int64_t element_size(DType dtype) {
  if (dtype == DType::float64) return 8;
  return dtype == DType::float32 ? 4 : 2;
}

/// One integer per axis, for up to kMaxRank axes.
class RETROGRAD_API Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  /// Throws InvalidArgument beyond kMaxRank values.
  explicit Dims(std::span<const std::int64_t> values);

  [[nodiscard]] int rank() const { return rank_; }
  std::int64_t operator[](int axis) const { return values_[static_cast<std::size_t>(axis)]; }
  std::int64_t& operator[](int axis) { return values_[static_cast<std::size_t>(axis)]; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + rank_; }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  std::array<std::int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

using Shape = Dims;
/// Counted in elements. A stride may be negative, and an input's may be 0.
using Strides = Dims;

enum class Layout : std::uint8_t {
  channels_first,  ///< Row-major: NCHW.
  channels_last,   ///< Axis 1 is innermost: NHWC.
};

/// The strides of a tensor without gaps. Throws InvalidArgument if a size is negative or they overflow.
RETROGRAD_API Strides packed_strides(const Shape& shape, Layout layout = Layout::channels_first);

/// "float32", and "8x64x56x56".
RETROGRAD_API std::string to_string(DType dtype);
RETROGRAD_API std::string to_string(const Dims& dims);

/// Use it as View or ConstView. `data` points at the element whose indices are all 0.
template <class Void>
class BasicView {
  template <class T>
  static constexpr bool kIsNative = (std::same_as<const T, const float> ||
                                     std::same_as<const T, const double>)&&std::is_convertible_v<T*, Void*>;
  template <class T>
  static constexpr DType kDTypeOf = sizeof(T) == sizeof(float) ? DType::float32 : DType::float64;

 public:
  BasicView() = default;
  BasicView(Void* data, DType dtype, const Shape& shape, const Strides& strides)
      : data_(data), dtype_(dtype), shape_(shape), strides_(strides) {}
  BasicView(Void* data, DType dtype, const Shape& shape, Layout layout = Layout::channels_first)
      : BasicView(data, dtype, shape, packed_strides(shape, layout)) {}

  /// A pointer to float or double gives the element type itself.
  template <class T, class = std::enable_if_t<kIsNative<T>>>
  BasicView(T* data, const Shape& shape, const Strides& strides)
      : BasicView(data, kDTypeOf<T>, shape, strides) {}
  template <class T, class = std::enable_if_t<kIsNative<T>>>
  BasicView(T* data, const Shape& shape, Layout layout = Layout::channels_first)
      : BasicView(data, kDTypeOf<T>, shape, layout) {}

  /// A View converts to a ConstView.
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Void*>>>
  BasicView(const BasicView<Other>& other)
      : BasicView(other.data(), other.dtype(), other.shape(), other.strides()) {
    is_on_device_ = other.is_on_device();
  }

  /// The same view, of a GPU's memory. Only a call that is given a Device accepts it.
  [[nodiscard]] BasicView on_device() const {
    BasicView view = *this;
    view.is_on_device_ = true;
    return view;
  }

  [[nodiscard]] Void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Strides& strides() const { return strides_; }
  [[nodiscard]] int rank() const { return shape_.rank(); }
  [[nodiscard]] bool is_on_device() const { return is_on_device_; }

 private:
  Void* data_ = nullptr;
  DType dtype_ = DType::float32;
  bool is_on_device_ = false;
  Shape shape_;
  Strides strides_;
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

}  // namespace retrograd
