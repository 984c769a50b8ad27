#include "compat/tensorflow/translation.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <span>

#include "retrograd/tensorflow.h"

namespace retrograd::tf {
namespace {

using Order = std::array<int, 4>;

enum Axis : std::uint8_t { kBatch, kChannels, kHeight, kWidth };

constexpr Order kNhwc = {0, 3, 1, 2};
constexpr Order kNchw = {0, 1, 2, 3};
constexpr Order kHwio = {3, 2, 0, 1};

constexpr std::array<compat::Alias, 5> kAliases = {{{"the filter (weight)", "filter"},
                                                    {"input_shape", "input_sizes (as NCHW)"},
                                                    {"dy", "out_backprop"},
                                                    {"dx", "output"},
                                                    {"padding is", "explicit_paddings is"}}};

Dims to_logical(const Dims& dims, const Order& order) {
  return {dims[order[0]], dims[order[1]], dims[order[2]], dims[order[3]]};
}

Dims from_logical(const Dims& logical, const Order& order) {
  Dims dims = logical;
  for (int axis = 0; axis < 4; ++axis) dims[order[axis]] = logical[axis];
  return dims;
}

// "[1, 2, 2, 1]". A list may be of any length, and a message may not.
std::string listed(std::span<const std::int64_t> values) {
  constexpr std::size_t kLongest = 12;
  std::string text;
  for (const std::int64_t value : values.first(std::min(values.size(), kLongest))) {
    text.append(text.empty() ? "" : ", ").append(std::to_string(value));
  }
  return "[" + text + (values.size() > kLongest ? ", ...]" : "]");
}

std::optional<DType> floating_type(DataType dtype) {
  if (dtype == DT_FLOAT) return DType::float32;
  if (dtype == DT_HALF) return DType::float16;
  if (dtype == DT_BFLOAT16) return DType::bfloat16;
  if (dtype == DT_DOUBLE) return DType::float64;
  return std::nullopt;
}

// A large result is fresh from the system, and faulting it in 4 KiB at a time takes longer than computing it.
void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{1} << 21;
  if (std::align(kHugePage, kHugePage, block, bytes) != nullptr) {
    madvise(block, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace

const char* name_of(Operator kind) {
  return kind == Operator::conv ? Conv2DBackpropInput::OP_NAME : DepthwiseConv2dNativeBackpropInput::OP_NAME;
}

const char* name_of(DataType dtype) {
  switch (dtype) {
    case DT_FLOAT:
      return "float32";
    case DT_DOUBLE:
      return "float64";
    case DT_INT32:
      return "int32";
    case DT_BFLOAT16:
      return "bfloat16";
    case DT_HALF:
      return "float16";
  }
  return "of an unknown type";
}

Status status_of_exception(Operator kind) {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return {StatusCode::kInvalidArgument, error.what()};
  } catch (const std::bad_alloc&) {
    return {StatusCode::kResourceExhausted, std::string(name_of(kind)) + ": out of memory"};
  } catch (const std::exception& error) {
    return {StatusCode::kInternal, std::string(name_of(kind)) + ": " + error.what()};
  }
}

std::size_t Call::output_bytes() const {
  std::size_t bytes = element_size(dy.dtype());
  for (const std::int64_t size : output_shape) bytes *= size;
  return bytes;
}

template <class Native>
auto Translation::call_core(const Native& native) const {
  try {
    return native();
  } catch (const InvalidArgument& error) {
    compat::rethrow_as(name_of(kind_), error, kAliases);
  }
}

Translation::Translation(Operator kind, const Attributes& attributes)
    : kind_(kind), format_(attributes.data_format), order_(format_ == "NCHW" ? kNchw : kNhwc) {
  if (format_ != "NHWC" && format_ != "NCHW")
    fail("data_format is '", format_, "', but must be NHWC or NCHW");
  options_.stride = read_steps("strides", attributes.strides);
  options_.dilation = read_steps("dilations", attributes.dilations);
  options_.padding = read_padding(attributes);
}

HeightWidth Translation::read_steps(const char* name, const std::vector<std::int64_t>& values) const {
  if (values.size() != 4) fail(name, " is ", listed(values), ", but must have 4 values");
  const Dims steps = to_logical(Dims(values), order_);
  if (steps[kBatch] != 1 || steps[kChannels] != 1) {
    fail(name, " is ", listed(values), ", but must be 1 on the N and C axes of ", format_);
  }
  if (steps[kHeight] < 1 || steps[kWidth] < 1) fail(name, " is ", listed(values), ", but must be positive");
  return {steps[kHeight], steps[kWidth]};
}

Padding Translation::read_padding(const Attributes& attributes) const {
  const std::string& mode = attributes.padding;
  const std::vector<std::int64_t>& amounts = attributes.explicit_paddings;
  const auto refuse = [&](const auto&... rule) {
    fail("explicit_paddings is ", listed(amounts), ", but must ", rule...);
  };
  if (mode == "SAME" || mode == "VALID") {
    if (!amounts.empty()) refuse("be empty when padding is ", mode);
    return mode == "SAME" ? Padding::same() : Padding::valid();
  }
  if (mode != "EXPLICIT") fail("padding is '", mode, "', but must be SAME, VALID or EXPLICIT");
  if (amounts.size() != 8) refuse("have 8 values when padding is EXPLICIT");
  if (*std::min_element(amounts.begin(), amounts.end()) < 0) refuse("have no negative value");
  const Dims before = to_logical({amounts[0], amounts[2], amounts[4], amounts[6]}, order_);
  const Dims after = to_logical({amounts[1], amounts[3], amounts[5], amounts[7]}, order_);
  if (std::max({before[kBatch], after[kBatch], before[kChannels], after[kChannels]}) > 0) {
    refuse("be 0 on the N and C axes of ", format_);
  }
  return {.top = before[kHeight], .bottom = after[kHeight], .left = before[kWidth], .right = after[kWidth]};
}

ConstView Translation::read_view(const char* name, const Operand& operand, const Order& order) const {
  const std::optional<DType> dtype = floating_type(operand.dtype);
  if (!dtype)
    fail(name, " is ", name_of(operand.dtype), ", but must be float32, float16, bfloat16 or float64");
  if (operand.shape.rank() != 4)
    fail(name, " has the shape ", listed(operand.shape), ", but must have 4 axes");
  const Strides strides = call_core([&] { return packed_strides(operand.shape); });
  return {operand.data, *dtype, to_logical(operand.shape, order), to_logical(strides, order)};
}

// In logical order. `batch` and `channels` complete the short form.
Shape Translation::read_input_sizes(const Operand& sizes, std::int64_t batch, std::int64_t channels) const {
  if (sizes.dtype != DT_INT32) fail("input_sizes is ", name_of(sizes.dtype), ", but must be int32");
  const bool is_short = kind_ == Operator::conv && sizes.shape == Shape{2};
  if (!is_short && sizes.shape != Shape{4}) {
    fail("input_sizes has the shape ", listed(sizes.shape), ", but must be a vector of 4",
         kind_ == Operator::conv ? " or 2" : "", " values");
  }
  std::array<std::int32_t, 4> narrow{};
  std::memcpy(narrow.data(), sizes.data, sizes.shape[0] * sizeof(std::int32_t));
  const Dims given = is_short ? Dims{narrow[0], narrow[1]} : Dims{narrow[0], narrow[1], narrow[2], narrow[3]};
  if (*std::min_element(given.begin(), given.end()) < 0) {
    fail("input_sizes is ", listed(given), ", but no size may be negative");
  }
  return is_short ? Shape{batch, channels, given[0], given[1]} : to_logical(given, order_);
}

// TensorFlow names no groups: they follow from the filter's third size and the input's `channels`.
void Translation::split_into_groups(Call& call, std::int64_t channels) const {
  Shape shape = call.filter.shape();
  const auto refuse = [&](const auto&... rule) {
    fail("filter has the shape ", listed(from_logical(shape, kHwio)), ", but its ", rule...);
  };
  if (kind_ == Operator::depthwise) {
    if (shape[1] != channels) refuse("third size must be the ", channels, " channels of input_sizes");
    call.options.groups = std::max<std::int64_t>(channels, 1);
    shape[0] *= channels;
  } else {
    if (shape[1] == 0 || channels == 0 || channels % shape[1] != 0) {
      refuse("third size must divide the ", channels, " channels of input_sizes into one or more groups");
    }
    call.options.groups = channels / shape[1];
    if (shape[0] % call.options.groups != 0) {
      refuse("last size must be a multiple of its ", call.options.groups, " groups");
    }
  }
  shape[1] = channels / call.options.groups;
  call.filter = {call.filter.data(), call.filter.dtype(), shape, call.filter.strides()};
}

Call Translation::prepare(const Operand& input_sizes, const Operand& filter,
                          const Operand& out_backprop) const {
  Call call{.dy = read_view("out_backprop", out_backprop, order_),
            .filter = read_view("filter", filter, kHwio),
            .options = options_,
            .output_shape = {}};
  if (filter.dtype != out_backprop.dtype) {
    fail("filter is ", name_of(filter.dtype), ", but out_backprop is ", name_of(out_backprop.dtype));
  }
  const Shape input = read_input_sizes(input_sizes, call.dy.shape()[kBatch], filter.shape[2]);
  call.output_shape = from_logical(input, order_);
  split_into_groups(call, input[kChannels]);

  const Shape expected =
      call_core([&] { return conv_output_shape(input, call.filter.shape(), call.options); });
  if (call.dy.shape() != expected) {
    fail("out_backprop has the shape ", listed(out_backprop.shape), ", but input_sizes ",
         listed(call.output_shape), " and a filter of shape ", listed(filter.shape),
         " give, with these strides, dilations and padding, ", listed(from_logical(expected, order_)));
  }
  return call;
}

void Translation::run(const Call& call, void* output, Executor* executor) const {
  ask_for_huge_pages(output, call.output_bytes());
  const View dx(output, call.dy.dtype(), to_logical(call.output_shape, order_),
                to_logical(packed_strides(call.output_shape), order_));
  call_core([&] { conv_input_grad(call.dy, call.filter, dx, call.options, {.executor = executor}); });
}

}  // namespace retrograd::tf
