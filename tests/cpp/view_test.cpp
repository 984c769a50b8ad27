#include <gtest/gtest.h>

#include "retrograd/retrograd.h"

namespace retrograd {
namespace {

TEST(View, PackedStridesFollowTheLayout) {
  EXPECT_EQ(packed_strides({2, 3, 4, 5}), (Strides{60, 20, 5, 1}));
  EXPECT_EQ(packed_strides({2, 3, 4, 5}, Layout::channels_last), (Strides{60, 1, 15, 3}));
  EXPECT_EQ(packed_strides({2, 3}, Layout::channels_last), (Strides{3, 1}));
}

TEST(View, PointerGivesTheElementType) {
  float single = 0;
  const double precise = 0;
  EXPECT_EQ(View(&single, {1}).dtype(), DType::float32);
  EXPECT_EQ(ConstView(&precise, {1}).dtype(), DType::float64);
}

TEST(View, ImpossibleShapesAreRefused) {
  EXPECT_THROW(Shape({1, 1, 1, 1, 1, 1, 1, 1, 1}), InvalidArgument);
  EXPECT_THROW(packed_strides({2, -1}), InvalidArgument);
  EXPECT_THROW(packed_strides({1 << 30, 1 << 30, 1 << 30}), InvalidArgument);
}

}  // namespace
}  // namespace retrograd
