// Turns a fuzzer's bytes into a call that is mostly well formed, so that it gets past the first checks, with
// a wild value here and there. Memory is never misdescribed: a buffer is as large as the call says, or null.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <limits>
#include <memory>
#include <string_view>
#include <vector>

#include "retrograd/executor.h"

namespace retrograd::fuzz {

using Sizes = std::vector<std::int64_t>;

// Keeps each call to milliseconds.
inline constexpr double kMostElements = 2048;

inline void require(bool holds, const char* promise, std::string_view message = "") {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n%.*s\n", promise, static_cast<int>(message.size()),
               message.data());
  std::abort();
}

inline void require_named(std::string_view message) {
  const std::size_t colon = message.find(": ");
  require(colon != std::string_view::npos && message.find(' ') > colon, "an error names its operator",
          message);
}

// In floating point, where it cannot overflow.
inline double element_count(const Sizes& sizes) {
  double count = 1;
  for (const std::int64_t size : sizes) count *= static_cast<double>(std::max<std::int64_t>(size, 0));
  return count;
}

// Claims some threads, and runs their work last to first.
class SerialExecutor final : public Executor {
 public:
  explicit SerialExecutor(int threads) : threads_(threads) {}
  [[nodiscard]] int num_threads() const override { return threads_; }
  void parallel_for(int count, const std::function<void(int)>& worker) override {
    require(count <= threads_, "a call asks for no more workers than there are threads");
    while (count > 0) worker(--count);
  }

 private:
  int threads_;
};

class Draw {
 public:
  Draw(const std::uint8_t* data, std::size_t size) : bytes_(data, size) {}

  int between(int low, int high) { return bytes_.ConsumeIntegralInRange(low, high); }
  bool flip() { return bytes_.ConsumeBool(); }
  // False once the bytes have run out, so a short input is a valid call.
  bool rarely() { return between(0, 127) == 77; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  template <class T>
  T mostly(T usual) {
    using Limits = std::numeric_limits<T>;
    if (!rarely()) return usual;
    if constexpr (Limits::is_integer) {
      const auto power = std::uint64_t{1} << between(0, 63);
      const auto near = static_cast<std::uint64_t>(usual);
      const auto any = static_cast<std::uint64_t>(bytes_.ConsumeIntegral<T>());
      return static_cast<T>(
          one_of<std::uint64_t>({0, near + 1, near - 1, 0 - near, power, power - 1, 1'000'000'000, any}));
    } else {
      return one_of<T>({0, -usual, Limits::denorm_min(), Limits::max(), Limits::infinity(),
                        Limits::quiet_NaN(), bytes_.ConsumeFloatingPoint<T>()});
    }
  }
  template <class T>
  T* mostly(T* usual) {
    return rarely() ? nullptr : usual;
  }
  template <class T>
  std::vector<T> mostly(std::vector<T> usual) {
    if (rarely()) usual.resize(between(0, 10), 1);
    if (!usual.empty()) {
      T& one = usual[between(0, static_cast<int>(usual.size()) - 1)];
      one = mostly(one);
    }
    return usual;
  }

  // One long axis, for the vector loops and their tails, among short ones.
  Sizes shape(int rank) {
    Sizes sizes(rank);
    for (std::int64_t& size : sizes) size = between(1, rank > 4 ? 2 : 4);
    sizes[between(0, rank - 1)] = between(1, 40);
    return sizes;
  }

  // Each size, or 1.
  Sizes narrowed(Sizes sizes) {
    for (std::int64_t& size : sizes) size = flip() ? 1 : size;
    return sizes;
  }

  // The axes in any order, with gaps or without. An input may be broadcast.
  Sizes strides(const Sizes& sizes, bool is_output) {
    std::vector<int> order;
    for (int axis = 0; axis < std::ssize(sizes); ++axis) order.insert(order.begin() + between(0, axis), axis);
    Sizes steps(sizes.size());
    std::uint64_t step = one_of({1, 1, 1, 2});
    for (const int axis : order) {
      steps[axis] = !is_output && between(0, 7) == 7 ? 0 : static_cast<std::int64_t>(step);
      step = step * sizes[axis] + one_of({0, 0, 0, 3});
    }
    return steps;
  }

  // A copy on the heap, where the sanitizer sees a read past its end. It lives as long as this does.
  template <class T, class Range = std::initializer_list<T>>
  T* keep(const Range& values) {
    const auto kept = std::make_shared<std::vector<T>>(values.begin(), values.end());
    kept_.push_back(kept);
    return kept->data();
  }

 private:
  FuzzedDataProvider bytes_;
  std::vector<std::shared_ptr<void>> kept_;
};

// A convolution whose sizes agree. A wild stride, dilation or padding still gives a dy that fits it.
struct Convolution {
  struct Axis {
    Axis(Draw& draw, bool is_same, bool is_padded)
        : input(draw.between(0, 12)),
          taps(draw.one_of({3, 1, 2, 3, 5})),
          stride(draw.mostly(draw.one_of({1, 1, 2, 3}))),
          dilation(draw.mostly(draw.one_of({1, 1, 2}))),
          before(is_padded ? draw.mostly(draw.between(0, 4)) : 0),
          after(is_padded ? draw.mostly(draw.between(0, 4)) : 0) {
      const std::int64_t reach = is_same ? input - 1 : input + before + after - (taps - 1) * dilation - 1;
      output = stride > 0 ? std::max<std::int64_t>((reach + stride) / stride, 0) : 1;
    }
    std::int64_t input, taps, stride, dilation, before, after, output = 0;
  };

  explicit Convolution(Draw& draw)
      : is_same(draw.flip()),
        is_padded(!is_same && draw.flip()),
        height(draw, is_same, is_padded),
        width(draw, is_same, is_padded),
        batch(draw.one_of({1, 1, 2, 0})),
        groups(draw.one_of({1, 1, 2, 5, 9})),
        group_inputs(draw.between(1, groups == 1 ? 18 : 4)),
        group_outputs(draw.between(1, groups == 1 ? 18 : 4)) {}

  [[nodiscard]] Sizes dx() const { return {batch, groups * group_inputs, height.input, width.input}; }
  [[nodiscard]] Sizes dy() const { return {batch, groups * group_outputs, height.output, width.output}; }
  [[nodiscard]] Sizes filter() const {
    return {groups * group_outputs, group_inputs, height.taps, width.taps};
  }

  bool is_same, is_padded;
  Axis height, width;
  std::int64_t batch, groups, group_inputs, group_outputs;
};

// The buffers of one call, and what it may do to them.
class Memory {
 public:
  struct Block {
    void* origin = nullptr;
    std::size_t bytes = 0;
  };

  // Null for a tensor that is empty or too large. Empty `strides` are packed.
  Block allocate(const Sizes& sizes, const Sizes& strides, std::size_t element_size, bool is_output,
                 std::size_t multiple = 1) {
    const double count = element_count(sizes);
    double below = 0;
    double above = strides.empty() ? count - 1 : 0;
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      const double reach = (static_cast<double>(sizes[axis]) - 1) * static_cast<double>(strides[axis]);
      (reach < 0 ? below : above) += std::abs(reach);
    }
    if (count == 0 || count > kMostElements || below + above > 16 * kMostElements) return {};

    std::size_t bytes = static_cast<std::size_t>(below + above + 1) * element_size;
    bytes += (multiple - bytes % multiple) % multiple;
    const char filling = is_output ? kPoison : kInput;
    buffers_.push_back({std::vector(bytes, filling), filling, element_size,
                        is_output ? static_cast<std::size_t>(count) : 0});
    return {buffers_.back().bytes.data() + static_cast<std::size_t>(below) * element_size, bytes};
  }

  // A call that succeeds writes each element of each output, and no gap or input. One that fails writes none.
  void check(bool succeeded) const {
    for (const Buffer& buffer : buffers_) {
      const std::vector<char> untouched(buffer.element_size, buffer.filling);
      std::size_t written = 0;
      for (std::size_t at = 0; at < buffer.bytes.size(); at += buffer.element_size) {
        written += std::memcmp(&buffer.bytes[at], untouched.data(), buffer.element_size) != 0 ? 1 : 0;
      }
      require(succeeded || written == 0, "a refused call writes nothing");
      require(!succeeded || written == buffer.outputs, "a call writes all of its outputs, and nothing else");
    }
  }

 private:
  // In every element type the first is a positive number, and the second a negative one that no result
  // equals.
  static constexpr char kInput = '\x3C';
  static constexpr char kPoison = '\xA5';

  struct Buffer {
    std::vector<char> bytes;
    char filling;
    std::size_t element_size;
    std::size_t outputs;
  };
  std::deque<Buffer> buffers_;
};

}  // namespace retrograd::fuzz
