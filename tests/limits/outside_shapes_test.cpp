// Every convolution in the CSV file that RETROGRAD_CONV_SHAPES names: in both layouts, on every instruction
// set, as a direct call and as a plan that chooses for itself.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>

#include "core/element.h"
#include "support/conv_case.h"
#include "support/support.h"

namespace retrograd::test {
namespace {

// A problem with more products than this runs at batch 1, and if it still has, is checked on samples.
constexpr Index kMostProducts = 100'000'000;
constexpr int kSamples = 4000;

using Row = std::map<std::string, Index>;

std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells;
  std::istringstream text(line.substr(0, line.find('\r')));
  for (std::string cell; std::getline(text, cell, ',');) cells.push_back(cell);
  return cells;
}

ConvShape shape_of(const Row& row) {
  return {{row.at("n"), row.at("c_in"), row.at("h"), row.at("w")},
          {row.at("c_out"), row.at("c_in") / row.at("groups"), row.at("kh"), row.at("kw")},
          {.stride = {row.at("stride_h"), row.at("stride_w")},
           .padding = {row.at("pad_top"), row.at("pad_bottom"), row.at("pad_left"), row.at("pad_right")},
           .dilation = {row.at("dilation_h"), row.at("dilation_w")},
           .groups = row.at("groups")}};
}

bool is_large(const ConvShape& shape) {
  return element_count(shape.output()) * (shape.filter[1] + 4) * shape.filter[2] * shape.filter[3] >
         kMostProducts;
}

// One element of dx, by the definition.
double element_of_dx(const ConvCase& call, Index element) {
  const ConvProblem p = validate_conv(DType::float32, call.shape.input, call.shape.filter, call.options());
  const auto output_of = [](const ConvAxis& axis, Index input, Index tap) {
    const Index start = input + axis.pad_before - tap * axis.dilation;
    return start % axis.stride == 0 && start / axis.stride < axis.output ? start / axis.stride : -1;
  };
  const auto at = [](const View& view, const Dims& index) {
    Index offset = 0;
    for (int axis = 0; axis < 4; ++axis) offset += index[axis] * view.strides()[axis];
    return load_element(view, offset);
  };
  const Index plane = element / (p.rows.input * p.columns.input);
  const Index c = plane % p.in_channels;
  const Index first = c / p.group_inputs() * p.group_outputs();
  double sum = 0;
  for (Index tap = 0; tap < p.taps(); ++tap) {
    const Index a = tap / p.columns.taps;
    const Index b = tap % p.columns.taps;
    const Index row = output_of(p.rows, element / p.columns.input % p.rows.input, a);
    const Index column = output_of(p.columns, element % p.columns.input, b);
    for (Index k = first; row >= 0 && column >= 0 && k < first + p.group_outputs(); ++k) {
      sum += at(call.dy.view(), {plane / p.in_channels, k, row, column}) *
             at(call.filter.view(), {k, c % p.group_inputs(), a, b});
    }
  }
  return sum;
}

using Compare = std::function<testing::AssertionResult(const Tensor& dx, double tolerance)>;

Compare with_reference(const ConvCase& call) {
  const auto expected = std::make_shared<Tensor>(call.by_reference());
  return [expected](const Tensor& dx, double tolerance) {
    return tolerance == 0 ? equal(dx, *expected) : near(dx, *expected, tolerance);
  };
}

Compare with_samples(const ConvCase& call) {
  Random random;
  const Index count = element_count(call.shape.input);
  std::vector<Index> elements{0, count - 1};
  while (std::ssize(elements) < kSamples) elements.push_back(random.between(0, count - 1));
  const auto expected = std::make_shared<Tensor>(DType::float32, Shape{kSamples});
  expected->fill_with([&](Index i) { return element_of_dx(call, elements[i]); });
  return [=](const Tensor& dx, double tolerance) {
    const auto* values = static_cast<const float*>(dx.view().data());
    if (std::any_of(values, values + count, [](float value) { return std::isnan(value); })) {
      return testing::AssertionFailure() << "part of dx was not written";
    }
    Tensor samples = expected->blank();
    samples.fill_with(
        [&](Index i) { return values[offset_of(elements[i], dx.shape(), dx.view().strides())]; });
    return tolerance == 0 ? equal(samples, *expected) : near(samples, *expected, tolerance);
  };
}

void check(const ConvShape& shape) {
  Compare matches;
  for (const Layout layout : {Layout::channels_last, Layout::channels_first}) {
    Random random;
    ConvCase call(shape, DType::float32, random, layout);
    if (!matches) matches = is_large(shape) ? with_samples(call) : with_reference(call);
    for_each_isa([&] {
      call.shape.options.algorithm = ConvAlgorithm::direct;
      EXPECT_TRUE(matches(call.by_call(), 0)) << call;
      call.shape.options.algorithm = ConvAlgorithm::automatic;
      EXPECT_TRUE(matches(call.by_plan(), 1e-5)) << call;
    });
  }
}

TEST(LongOutsideShapes, MatchTheReference) {
  const char* path = std::getenv("RETROGRAD_CONV_SHAPES");  // NOLINT(concurrency-mt-unsafe)
  if (path == nullptr || *path == '\0') GTEST_SKIP() << "RETROGRAD_CONV_SHAPES names no file";
  std::ifstream file(path);
  std::string line;
  ASSERT_TRUE(std::getline(file, line)) << "cannot read " << path;
  const std::vector<std::string> names = cells_of(line);
  int problems = 0;
  int shrunk = 0;
  int sampled = 0;
  for (; std::getline(file, line); ++problems) {
    SCOPED_TRACE(line);
    const std::vector<std::string> cells = cells_of(line);
    ASSERT_EQ(cells.size(), names.size());
    Row row;
    for (std::size_t i = 0; i < cells.size(); ++i)
      row[names[i]] = std::strtoll(cells[i].c_str(), nullptr, 10);
    ConvShape shape = shape_of(row);
    ASSERT_EQ(shape.output(), (Shape{row.at("n"), row.at("c_out"), row.at("out_h"), row.at("out_w")}));
    if (is_large(shape) && shape.input[0] > 1) {
      shape.input[0] = 1;
      ++shrunk;
    }
    sampled += is_large(shape) ? 1 : 0;
    check(shape);
  }
  EXPECT_GT(problems, 0);
  std::cout << problems << " problems: " << shrunk << " cut to batch 1, " << sampled
            << " checked on samples\n";
}

}  // namespace
}  // namespace retrograd::test
