// Comparisons for EXPECT_TRUE. Each also fails if anything was written between or around `actual`'s
// elements. The two tensors may differ in their strides.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "support/tensor.h"

namespace retrograd::test {

// The same values. NaN equals NaN, and -0 equals 0.
testing::AssertionResult equal(const Tensor& actual, const Tensor& expected);

// The same bits.
testing::AssertionResult identical(const Tensor& actual, const Tensor& expected);

// Within `tolerance` times the largest finite expected value, plus one rounding to each tensor's type.
// Infinities and NaN must match.
testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance);

// The same, with an absolute bound for each element.
testing::AssertionResult within(const Tensor& actual, const Tensor& expected,
                                const std::function<double(Index element)>& bound);

// `call` throws InvalidArgument with `text` in its message.
testing::AssertionResult refuses(const std::function<void()>& call, const std::string& text);

}  // namespace retrograd::test
