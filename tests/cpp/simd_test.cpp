// The vector conversions of the 16-bit types against the scalar ones, and those against known values.
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/element.h"
#include "cpu/targets.h"
#include "support/support.h"
#define HWY_TARGET_INCLUDE "simd_test.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {

template <class From, class To>
void convert_as(const ConstView& source, const View& target) {
  const auto* from = static_cast<const From*>(source.data());
  auto* to = static_cast<To*>(target.data());
  Index left = element_count(source.shape());
  for (; left > kLanes; left -= kLanes, from += kLanes, to += kLanes) store(load(from), to);
  store(load(from, left), to, left);
}

// One of the two is float32.
void convert(const ConstView& from, const View& to) {
  if (from.dtype() == DType::float16) return convert_as<Float16, float>(from, to);
  if (from.dtype() == DType::bfloat16) return convert_as<BFloat16, float>(from, to);
  if (to.dtype() == DType::float16) return convert_as<float, Float16>(from, to);
  if (to.dtype() == DType::bfloat16) return convert_as<float, BFloat16>(from, to);
  convert_as<float, float>(from, to);
}

}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {
namespace {

using namespace test;

constexpr Index kPatterns = 1 << 16;

void expect_scalar_conversion(const Tensor& from, DType to) {
  Tensor expected(to, from.shape());
  expected.assign(from.values());
  const std::vector<double> wanted = expected.values();
  for_each_isa([&] {
    Tensor actual = expected.blank();
    // Blanks start as NaN, which would hide a NaN that was not written.
    actual.fill(1);
    RETROGRAD_FOR_ISA(active_isa(), convert)(from, actual);
    ASSERT_TRUE(equal(actual, expected));
    const std::vector<double> got = actual.values();
    for (Index i = 0; i < std::ssize(got); ++i) {
      if (got[i] == 0 && std::signbit(got[i]) != std::signbit(wanted[i])) FAIL() << "the sign of zero " << i;
    }
  });
}

Tensor every_value_of(DType dtype) {
  Tensor tensor(dtype, {kPatterns});
  auto* bits = static_cast<std::uint16_t*>(tensor.view().data());
  std::iota(bits, bits + kPatterns, 0);
  return tensor;
}

TEST(Conversion, ScalarFloat16HasIeeeValuesAndRoundsTiesToEven) {
  EXPECT_EQ(Half::decode(0x3C00), 1);
  EXPECT_EQ(Half::decode(0xFBFF), -65504);
  EXPECT_EQ(Half::decode(0x0001), 0x1p-24);
  EXPECT_EQ(Half::encode(1 + 0x1p-11), 0x3C00);
  EXPECT_EQ(Half::encode(1 + 0x3p-11), 0x3C02);
  EXPECT_EQ(Half::encode(1 + 0x1p-11 + 0x1p-40), 0x3C01);
  EXPECT_EQ(Half::encode(65519.9), 0x7BFF);
  EXPECT_EQ(Half::encode(65520), 0x7C00);
  EXPECT_EQ(Half::encode(-0x1p-25), 0x8000);
  EXPECT_EQ(Half::encode(0x3p-25), 0x0002);
}

TEST(Conversion, ScalarBFloat16IsTheTopHalfOfFloat32) {
  for (std::uint32_t bits = 0; bits < kPatterns; ++bits) {
    const double value = std::bit_cast<float>(bits << 16);
    if (std::isnan(value)) continue;
    ASSERT_EQ(Brain::decode(static_cast<std::uint16_t>(bits)), value);
    ASSERT_EQ(Brain::encode(value), bits);
  }
}

TEST(Conversion, VectorsWidenEveryValue) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    expect_scalar_conversion(every_value_of(dtype), DType::float32);
  }
}

TEST(Conversion, VectorsRoundAtEveryTieAndOnEitherSideOfIt) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const std::vector<double> exact = every_value_of(dtype).values();
    std::vector<double> values = exact;
    for (Index i = 1; i + 1 < kPatterns; ++i) {
      // Past the largest value, the spacing goes on as before.
      const double gap = std::isinf(exact[i + 1]) ? exact[i] - exact[i - 1] : exact[i + 1] - exact[i];
      const auto tie = static_cast<float>(exact[i] + gap / 2);
      values.insert(values.end(), {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    Tensor from(DType::float32, {std::ssize(values)});
    from.assign(values);
    expect_scalar_conversion(from, dtype);
  }
}

TEST(Conversion, VectorsRoundAnyFloat32AndKeepAnyNan) {
  const Tensor from(DType::float32, {kPatterns});
  auto* bits = static_cast<std::uint32_t*>(from.view().data());
  Random random;
  std::generate_n(bits, kPatterns, [&] { return static_cast<std::uint32_t>(random.bits()); });
  // Rounding these as numbers gives infinity, or carries into the sign.
  std::ranges::copy(std::array{0x7F800001U, 0xFF800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}, bits);
  for (const DType dtype : {DType::float16, DType::bfloat16}) expect_scalar_conversion(from, dtype);
}

TEST(Conversion, PartialVectorsTouchOnlyTheirElements) {
  for_each_round(300, [](Random& random) {
    const DType dtype = any_fast_type(random);
    const bool widen = random.chance(0.5);
    Tensor from(widen ? dtype : DType::float32, {random.between(1, 33)});
    from.fill_normal(random);
    expect_scalar_conversion(from, widen ? DType::float32 : dtype);
  });
}

}  // namespace
}  // namespace retrograd::cpu
#endif
