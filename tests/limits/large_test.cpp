// Single images of more than 2^31 elements, in bfloat16. They take 9 GB of memory.
#include <cmath>
#include <cstring>

#include "core/element.h"
#include "operators.h"
#include "reservation.h"
#include "retrograd/batch_norm.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

constexpr auto kType = DType::bfloat16;
// With 16 channels, 2^31 elements and 6% more: in either layout, the last window lies beyond 2^31.
constexpr Index kSide = 11'928;
constexpr Index kElements = 16 * kSide * kSide;
// The input repeats at a prime, so an offset that wraps around finds another value.
constexpr Index kPeriod = 1'000'003;
constexpr Index kWindow = 24;
// Nearer to a window's cut edge than this, its result is not the image's.
constexpr Index kMargin = 4;

struct Memory {
  Memory() {
    input.prefer_huge_pages();
    output.prefer_huge_pages();
    Random random;
    for (Index i = 0; i < kPeriod; ++i) {
      store_element(input.data(), kType, i, static_cast<double>(random.between(-3, 3)));
    }
    for (Index i = kPeriod; i < kElements + 1; i += kPeriod) {
      std::memcpy(input.data() + 2 * i, input.data(), 2 * kPeriod);
    }
  }

  Reservation input{2 * (kElements + kPeriod)};
  Reservation output{2 * kElements};
};

const Memory& memory() {
  static const Memory kMemory;
  return kMemory;
}

struct Corner {
  Index row;
  Index column;
};

View window_of(const View& view, Corner corner, Index side) {
  const Index offset = corner.row * view.strides()[2] + corner.column * view.strides()[3];
  return {static_cast<std::byte*>(view.data()) + 2 * offset,
          kType,
          {1, view.shape()[1], side, side},
          view.strides()};
}

Tensor in_float64(const View& view) {
  Tensor copy(DType::float64, view.shape());
  copy.fill_with([&](Index i) { return load_element(view, offset_of(i, view.shape(), view.strides())); });
  return copy;
}

class LongLarge : public testing::TestWithParam<std::tuple<Operator, Layout>> {};

TEST_P(LongLarge, AgreesWithTheReferenceOnWindows) {
  const auto& [op, layout] = GetParam();
  const Index side = op.dy_halves > 2 ? kSide / 2 : kSide;
  const View dy(memory().input.data(), kType, op.dy_shape(1, side), layout);
  const View x(memory().input.data() + 2, kType, op.dx_shape(1, side), layout);
  const View dx(memory().output.data(), kType, x.shape(), layout);
  ASSERT_GT(std::max(element_count(dy.shape()), element_count(dx.shape())), Index{1} << 31);
  std::memset(dx.data(), 0xFF, 2 * element_count(dx.shape()));
  op.run(dy, x, dx, nullptr);

  const Index last = side - kWindow;
  std::vector<Corner> corners{{0, 0}, {0, last}, {last, 0}, {last, last}};
  Random random;
  for (int i = 0; i < 40; ++i) {
    corners.push_back({4 * random.between(0, last / 4), 4 * random.between(0, last / 4)});
  }
  const auto is_cut_off = [&](Index start, Index i) {
    return (start > 0 && i < kMargin) || (start < last && i >= kWindow - kMargin);
  };
  for (const Corner corner : corners) {
    const Corner in_dy{corner.row * op.dy_halves / 2, corner.column * op.dy_halves / 2};
    const Tensor actual = in_float64(window_of(dx, corner, kWindow));
    const Tensor expected = actual.blank();
    op.run(in_float64(window_of(dy, in_dy, kWindow * op.dy_halves / 2)),
           in_float64(window_of(x, corner, kWindow)), expected, nullptr);
    const std::vector<double> values = expected.values();
    ASSERT_TRUE(within(actual, expected,
                       [&](Index i) {
                         if (is_cut_off(corner.row, i / kWindow % kWindow) ||
                             is_cut_off(corner.column, i % kWindow))
                           return 1e9;
                         return 0x1p-8 * std::abs(values[i]) + 1e-3;
                       }))
        << "in the window at " << corner.row << ", " << corner.column;
  }
}

INSTANTIATE_TEST_SUITE_P(, LongLarge,
                         testing::Combine(testing::ValuesIn(all_operators()),
                                          testing::Values(Layout::channels_first, Layout::channels_last)),
                         [](const auto& test) {
                           const bool last = std::get<Layout>(test.param) == Layout::channels_last;
                           return std::get<Operator>(test.param).name +
                                  std::string(last ? "ChannelsLast" : "ChannelsFirst");
                         });

TEST(LongLargeSum, CoversOneAxisOfMoreThan2To31Elements) {
  constexpr Index kRepeats = kElements / kPeriod;
  const auto sums_of = [](Index count) {
    const View dy(memory().input.data(), kType, {count});
    const std::array<float, 2> values{0, 1};
    const ConstView zero(values.data(), Shape{1});
    const ConstView one(&values[1], Shape{1});
    std::array<float, 2> sums{};
    batch_norm_grad(dy, dy, {zero, one, one},
                    {.dscale = View(sums.data(), Shape{1}), .dbias = View(&sums[1], Shape{1})},
                    {.epsilon = 0});
    return sums;
  };
  const auto period = sums_of(kPeriod);
  const auto all = sums_of(kRepeats * kPeriod);
  EXPECT_EQ(all[0], period[0] * kRepeats);
  EXPECT_EQ(all[1], period[1] * kRepeats);
}

}  // namespace
}  // namespace retrograd::test
