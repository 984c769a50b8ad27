// One element at a time, in any type. The vector kernels have conversions of their own, tested against these.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/index.h"
#include "retrograd/view.h"

namespace retrograd {

// A 16-bit floating-point format with `Fraction` bits after the point: 10 is float16 and 7 is bfloat16.
template <int Fraction>
class Float16Format {
  static constexpr int kBias = (1 << (14 - Fraction)) - 1;
  static constexpr unsigned kSign = 0x8000;
  static constexpr unsigned kInfinity = (2 * kBias + 1) << Fraction;
  // A double has 52 fraction bits and a bias of 1023.
  static constexpr int kDropped = 52 - Fraction;
  static constexpr std::uint64_t kRebias = std::uint64_t{1023 - kBias} << Fraction;
  static constexpr double kSmallestNormal = std::bit_cast<double>(std::uint64_t{1024 - kBias} << 52);
  static constexpr double kSubnormalStep = kSmallestNormal / (1 << Fraction);

 public:
  static double decode(std::uint16_t bits) {
    const unsigned magnitude = bits & ~kSign;
    double value = std::bit_cast<double>((magnitude + kRebias) << kDropped);
    if (magnitude < (1U << Fraction)) value = magnitude * kSubnormalStep;
    if (magnitude == kInfinity) value = std::numeric_limits<double>::infinity();
    if (magnitude > kInfinity) value = std::numeric_limits<double>::quiet_NaN();
    return (bits & kSign) != 0 ? -value : value;
  }

  // Rounds once, to nearest with ties to even.
  static std::uint16_t encode(double value) {
    const double size = std::abs(value);
    std::uint64_t magnitude = kInfinity | (1U << (Fraction - 1));
    if (size < kSmallestNormal) {
      magnitude = static_cast<std::uint64_t>(std::nearbyint(size / kSubnormalStep));
    } else if (!std::isnan(size)) {
      const auto bits = std::bit_cast<std::uint64_t>(size);
      const std::uint64_t half = (std::uint64_t{1} << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1);
      magnitude = std::min<std::uint64_t>(((bits + half) >> kDropped) - kRebias, kInfinity);
    }
    return static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? kSign : 0));
  }
};

using Half = Float16Format<10>;
using Brain = Float16Format<7>;

inline double load_element(const void* data, DType dtype, Index offset) {
  if (dtype == DType::float32) return static_cast<const float*>(data)[offset];
  if (dtype == DType::float64) return static_cast<const double*>(data)[offset];
  const std::uint16_t bits = static_cast<const std::uint16_t*>(data)[offset];
  return dtype == DType::float16 ? Half::decode(bits) : Brain::decode(bits);
}

inline void store_element(void* data, DType dtype, Index offset, double value) {
  if (dtype == DType::float32) {
    static_cast<float*>(data)[offset] = static_cast<float>(value);
  } else if (dtype == DType::float64) {
    static_cast<double*>(data)[offset] = value;
  } else {
    static_cast<std::uint16_t*>(data)[offset] =
        dtype == DType::float16 ? Half::encode(value) : Brain::encode(value);
  }
}

inline double load_element(const ConstView& view, Index offset) {
  return load_element(view.data(), view.dtype(), offset);
}

inline void store_element(const View& view, Index offset, double value) {
  store_element(view.data(), view.dtype(), offset, value);
}

}  // namespace retrograd
