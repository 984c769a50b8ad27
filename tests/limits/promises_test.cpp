// What docs/guarantees.md promises of every operator alike.
#include <cfenv>
#include <cstdlib>
#include <thread>

#include "core/element.h"
#include "core/float_mode.h"
#include "heap.h"
#include "operators.h"
#include "reservation.h"
#include "retrograd/network.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

constexpr auto kFloat = DType::float32;
constexpr auto kLayouts = {Layout::channels_first, Layout::channels_last};

// Three workers, one after another. It allocates nothing, and lets no exception out.
class InTurns final : public Executor {
 public:
  [[nodiscard]] int num_threads() const override { return 3; }
  void parallel_for(int count, const std::function<void(int)>& worker) noexcept override {
    for (int i = 0; i < count; ++i) worker(i);
  }

 private:
  EagerTeams eager_;
};

class Promise : public testing::TestWithParam<Operator> {};

TEST_P(Promise, AnyAllocationMayFailAndTheNextCallWorks) {
  for (const DType dtype : {kFloat, DType::float64}) {
    for (const Layout layout : kLayouts) {
      const Operands call(GetParam(), dtype, layout);
      InTurns executor;
      const auto run = [&](const Tensor& dx) { GetParam().run(call.dy, call.x, dx, &executor); };
      run(call.dx);
      bool failed = true;
      for (Index granted = 0; failed; ++granted) {
        const Tensor dx = call.dx.blank();
        failed = runs_out_of_memory(granted, [&] { run(dx); });
        if (failed) run(dx);
        ASSERT_TRUE(identical(dx, call.dx)) << "with " << granted << " allocations granted";
      }
    }
  }
}

TEST_P(Promise, ScratchGrowsWithNeitherBatchNorImage) {
  const Operator& op = GetParam();
  for (const Layout layout : kLayouts) {
    for (const auto& [batch, side] : {std::pair(1, 512), std::pair(256, 32)}) {
      const Shape dy_shape = op.dy_shape(batch, side);
      const Shape dx_shape = op.dx_shape(batch, side);
      const Reservation zeros(4 * std::max(element_count(dy_shape), element_count(dx_shape)));
      const Reservation dx(4 * element_count(dx_shape));
      ThreadExecutor one(1);
      const Index bytes = bytes_allocated_by([&] {
        op.run({zeros.data(), kFloat, dy_shape, layout}, {zeros.data(), kFloat, dx_shape, layout},
               {dx.data(), kFloat, dx_shape, layout}, &one);
      });
      EXPECT_LT(bytes, 4 << 20) << "for a dx of " << to_string(dx_shape);
    }
  }
}

TEST_P(Promise, SizesThatOverflowAreRefusedAtOnce) {
  const Operator& op = GetParam();
  const Operands small(op, kFloat, Layout::channels_last);
  for (const auto& [batch, side] : {std::pair<Index, Index>(1, Index{1} << 32), {Index{1} << 62, 4}}) {
    const auto endless = [](const Tensor& tensor, const Shape& shape) {
      return View(tensor.view().data(), kFloat, shape, Strides{0, 0, 0, 0});
    };
    const View dy = endless(small.dy, op.dy_shape(batch, side));
    const View dx = endless(small.dx, op.dx_shape(batch, side));
    const auto call = [&] { op.run(dy, dx, dx, nullptr); };
    EXPECT_LT(bytes_allocated_by([&] { EXPECT_TRUE(refuses(call, "limit of 2^48")); }), 1 << 16);
  }
  EXPECT_TRUE(small.dx.untouched());
}

TEST_P(Promise, AnEmptyBatchOfHugeImagesCostsNothing) {
  const Operator& op = GetParam();
  for (const DType dtype : {kFloat, DType::float64}) {
    const View dy(nullptr, dtype, op.dy_shape(0, 1 << 20));
    const View dx(nullptr, dtype, op.dx_shape(0, 1 << 20));
    EXPECT_LT(bytes_allocated_by([&] { op.run(dy, dx, dx, nullptr); }), 1 << 20);
  }
}

// A small tensor, whose slices along one axis lie so far apart that the offsets need more than 32 bits.
struct Spread {
  Spread(const Tensor& packed, int axis)
      : memory(packed.shape()[axis] * kStride * element_size(packed.dtype())) {
    Strides strides = packed.view().strides();
    strides[axis] = kStride;
    view = {memory.data(), packed.dtype(), packed.shape(), strides};
    const std::vector<double> values = packed.values();
    for (Index i = 0; i < std::ssize(values); ++i) store_element(view, offset(i), values[i]);
  }
  [[nodiscard]] Index offset(Index element) const { return offset_of(element, view.shape(), view.strides()); }

  static constexpr Index kStride = (Index{1} << 32) + 4096;
  Reservation memory;
  View view;
};

TEST_P(Promise, StridesMayPass32Bits) {
  for (const Layout layout : kLayouts) {
    for (int axis = 0; axis < 4; ++axis) {
      const Operands call(GetParam(), axis % 2 == 0 ? kFloat : DType::bfloat16, layout, 2, 8);
      const Spread dy(call.dy, axis);
      const Spread x(call.x, axis);
      for_each_isa([&] {
        Tensor result = call.dx.blank();
        const Spread dx(result, axis);
        GetParam().run(call.dy, call.x, call.dx, nullptr);
        GetParam().run(dy.view, x.view, dx.view, nullptr);
        result.fill_with([&](Index i) { return load_element(dx.view, dx.offset(i)); });
        EXPECT_TRUE(equal(result, call.dx)) << "axis " << axis;
      });
    }
  }
}

TEST_P(Promise, AnOverlappingOutputIsRefusedBeforeAnyWrite) {
  const Operator& op = GetParam();
  const Operands call(op, kFloat, Layout::channels_first);
  const Tensor memory(kFloat, {element_count(call.dy.shape()) + element_count(call.dx.shape())});
  auto* const start = static_cast<float*>(memory.view().data());
  const auto run = [&](const ConstView& dy, const View& dx) {
    return [&op, &call, dy, dx] { op.run(dy, call.x, dx, nullptr); };
  };
  const View dy(start, call.dy.shape());
  // By all but one element, and by one element alone.
  for (const Index shift : {Index{1}, element_count(dy.shape()) - 1}) {
    EXPECT_TRUE(refuses(run(dy, {start + shift, call.dx.shape()}), "dx (out) overlaps dy"));
  }
  Strides rows_overlap = call.dx.view().strides();
  --rows_overlap[2];
  EXPECT_TRUE(refuses(run(call.dy, {start, call.dx.shape(), rows_overlap}), "dx (out) overlaps itself"));
  EXPECT_TRUE(memory.untouched());
}

TEST_P(Promise, TheCallersRoundingHoldsOnEveryThreadAndIsLeftAsItWas) {
  Operands call(GetParam(), kFloat, Layout::channels_last, 8);
  Random random;
  call.dy.fill_normal(random);
  const Tensor alone = call.dx.blank();
  ThreadExecutor one(1);
  const int threads = get_num_threads();
  set_num_threads(3);
  // The pool's threads start in the usual mode.
  GetParam().run(call.dy, call.x, call.dx, nullptr);
  {
    const ScopedFloatMode restore(current_float_mode());
    std::fesetround(FE_UPWARD);
    GetParam().run(call.dy, call.x, alone, &one);
    GetParam().run(call.dy, call.x, call.dx, nullptr);
    const volatile float tiny = 0x1p-149F;
    EXPECT_GT(1 + tiny, 1.0F) << "no longer rounds upward, or flushes subnormals";
  }
  set_num_threads(threads);
  EXPECT_TRUE(identical(call.dx, alone));
}

INSTANTIATE_TEST_SUITE_P(, Promise, testing::ValuesIn(all_operators()), testing::PrintToStringParamName());

TEST(NetworkPromise, AnyAllocationMayFailAndTheNextPassWorks) {
  Random random;
  Tensor filter(kFloat, {4, 4, 3, 3});
  Tensor x(kFloat, {4, 4, 6, 6});
  const Tensor y(kFloat, {4, 4, 3, 3});
  filter.fill_integers(random);
  x.fill_integers(random);
  Network network;
  const auto features = network.conv(network.input(), filter, {}, {.padding = Padding::same()});
  const auto pooled = network.max_pool(network.activation(features, Activation::relu()), {.window = {2, 2}});
  InTurns executor;
  const auto prepare = [&] { return network.prepare({x.shape()}, {pooled}, {}, &executor); };
  const PreparedNetwork kept = prepare();
  const auto run = [&](const PreparedNetwork& prepared, const Tensor& dx) {
    prepared.forward({x}, {y}, &executor).backward({ConstView(y)}, {dx}, &executor);
  };
  const Tensor expected = x.blank();
  run(kept, expected);
  bool failed = true;
  for (Index granted = 0; failed; ++granted) {
    const Tensor dx = x.blank();
    failed = runs_out_of_memory(granted, [&] {
      run(kept, dx);
      run(prepare(), dx);
    });
    if (failed) run(kept, dx);
    ASSERT_TRUE(identical(dx, expected)) << "with " << granted << " allocations granted";
  }
}

TEST(HugeSteps, CostNoMemoryOnASmallTensor) {
  constexpr Index kHuge = 1'000'000'000;
  constexpr HeightWidth kFar{kHuge, kHuge};
  constexpr Padding kWide = Padding::symmetric(kHuge, kHuge);
  for (const DType dtype : {kFloat, DType::float64}) {
    const Tensor x(dtype, {1, 16, 5, 5});
    const Tensor dx = x.blank();
    const Tensor single(dtype, {1, 16, 1, 1});
    const Tensor padded(dtype, {1, 16, 3, 3});
    const auto calls = [&] {
      for (const Index groups : {1, 16}) {
        const Tensor filter(dtype, {16, 16 / groups, 3, 3});
        conv_input_grad(single, filter, dx, {.stride = kFar, .groups = groups});
        conv_input_grad(padded, filter, dx, {.stride = kFar, .padding = kWide, .groups = groups});
        conv_input_grad(x, filter, dx, {.padding = kWide, .dilation = kFar, .groups = groups});
      }
      max_pool_grad(padded, x, dx, {.window = {3, 3}, .stride = kFar, .padding = kWide});
      max_pool_grad(x, x, dx,
                    {.window = {3, 3}, .stride = HeightWidth{}, .padding = kWide, .dilation = kFar});
      max_pool_grad(single, x, dx, {.window = kFar, .padding = Padding::same()});
      average_pool_grad(padded, dx, {.window = {3, 3}, .stride = kFar, .padding = kWide});
      average_pool_grad(single, dx, {.window = kFar, .padding = Padding::same()});
    };
    EXPECT_LT(bytes_allocated_by(calls), 4 << 20);
  }
}

TEST(HugeSteps, AnEmptyFilterMayHaveAnyTapsAndGroups) {
  constexpr Index kMany = 1 << 23;
  const auto empty = [](const Shape& shape) { return View(nullptr, kFloat, shape); };
  const Tensor dx(kFloat, {1, 1, 2, 2});
  const auto calls = [&] {
    conv_input_grad(empty({1, 0, 2, 2}), empty({0, 1, kMany, kMany}), dx, {.padding = Padding::same()});
    conv_input_grad(empty({0, 0, 1, 1}), empty({0, 1, 1, 1}), empty({0, kMany, 1, 1}), {.groups = kMany});
  };
  EXPECT_LT(bytes_allocated_by(calls), 1 << 20);
  EXPECT_EQ(dx.values(), std::vector<double>(4, 0));
}

// Made before the first call, so it is destroyed after whatever the library made then.
class CallsWhenDestroyed {
 public:
  CallsWhenDestroyed() = default;
  CallsWhenDestroyed(const CallsWhenDestroyed&) = delete;
  CallsWhenDestroyed& operator=(const CallsWhenDestroyed&) = delete;
  ~CallsWhenDestroyed() { call(); }

  // Ends the process if a result is wrong.
  void call() const {
    for (const Operator& op : operators_) {
      const Operands plain(op, DType::float64, Layout::channels_first);
      const Operands tuned(op, kFloat, Layout::channels_first);
      for (const Operands* each : {&plain, &tuned}) op.run(each->dy, each->x, each->dx, nullptr);
      if (!near(tuned.dx, plain.dx, 1e-5)) std::abort();
    }
  }

 private:
  std::vector<Operator> operators_ = all_operators();
  EagerTeams eager_;
};

TEST(PromiseDeathTest, CallsWorkFromTheDestructorsOfStaticAndThreadLocalObjects) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    std::thread([] {
      thread_local const CallsWhenDestroyed kOfThread;
      kOfThread.call();
    }).join();
    static const CallsWhenDestroyed kOfProcess;
    kOfProcess.call();
    std::exit(0);  // NOLINT(concurrency-mt-unsafe)
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace retrograd::test
