#include "support/compare.h"

#include <cmath>
#include <cstring>

#include "retrograd/error.h"

namespace retrograd::test {
namespace {

using Agree = std::function<bool(Index element, double actual, double expected)>;

testing::AssertionResult compare(const Tensor& actual, const Tensor& expected, const Agree& agree) {
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << actual << " has not the shape of " << expected;
  }
  const std::vector<double> got = actual.values();
  const std::vector<double> wanted = expected.values();
  for (Index i = 0; i < std::ssize(got); ++i) {
    if (!agree(i, got[i], wanted[i])) {
      return testing::AssertionFailure()
             << "element " << i << " of " << actual << " is " << got[i] << ", not " << wanted[i];
    }
  }
  if (!actual.gaps_untouched()) return testing::AssertionFailure() << "a write fell outside " << actual;
  return testing::AssertionSuccess();
}

bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

// The most that rounding `value` to `dtype` can change it.
double rounding_error(DType dtype, double value) {
  const double size = std::abs(value);
  if (dtype == DType::float16) return std::max(size * 0x1p-11, 0x1p-25);
  if (dtype == DType::bfloat16) return std::max(size * 0x1p-8, 0x1p-134);
  return dtype == DType::float32 ? std::max(size * 0x1p-24, 0x1p-150) : size * 0x1p-53;
}

const std::byte* address_of(const View& view, Index element) {
  return static_cast<const std::byte*>(view.data()) +
         offset_of(element, view.shape(), view.strides()) * element_size(view.dtype());
}

}  // namespace

testing::AssertionResult equal(const Tensor& actual, const Tensor& expected) {
  return compare(actual, expected, [](Index /*element*/, double a, double b) { return same_value(a, b); });
}

testing::AssertionResult identical(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure() << actual << " has not the type of " << expected;
  }
  return compare(actual, expected, [&](Index element, double a, double b) {
    if (!std::isnan(a)) return a == b && std::signbit(a) == std::signbit(b);
    return std::memcmp(address_of(actual.view(), element), address_of(expected.view(), element),
                       element_size(actual.dtype())) == 0;
  });
}

testing::AssertionResult within(const Tensor& actual, const Tensor& expected,
                                const std::function<double(Index)>& bound) {
  return compare(actual, expected, [&](Index element, double a, double b) {
    if (!std::isfinite(a) || !std::isfinite(b)) return same_value(a, b);
    return std::abs(a - b) <=
           bound(element) + rounding_error(actual.dtype(), a) + rounding_error(expected.dtype(), b);
  });
}

testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance) {
  double largest = 0;
  for (const double value : expected.values()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return within(actual, expected, [&](Index /*element*/) { return tolerance * largest; });
}

testing::AssertionResult refuses(const std::function<void()>& call, const std::string& text) {
  try {
    call();
  } catch (const InvalidArgument& error) {
    if (std::string(error.what()).find(text) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "the call was accepted";
}

}  // namespace retrograd::test
