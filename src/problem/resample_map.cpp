#include "problem/resample_map.h"

#include <algorithm>
#include <cmath>

namespace retrograd {
namespace {

bool has_offsets(const ResampleOptions& options) {
  return !options.input_offsets.empty() || !options.output_offsets.empty();
}

double entry_or(const std::vector<double>& values, int axis, double otherwise) {
  return values.empty() ? otherwise : values[axis];
}

template <class Real>
class AxisMap {
 public:
  AxisMap(const ResampleOptions& options, int axis, Index inputs, Index outputs)
      : directml_(has_offsets(options)),
        coordinates_(options.coordinates.value_or(options.mode == ResampleMode::nearest
                                                      ? ResampleCoordinates::asymmetric
                                                      : ResampleCoordinates::half_pixel)),
        rounding_(options.rounding),
        last_(inputs - 1),
        scale_(options.scales.empty() ? Real(outputs) / Real(inputs) : Real(options.scales[axis])),
        ratio_(options.scales.empty() ? Real(inputs) / Real(outputs) : Real(1 / options.scales[axis])),
        input_offset_(Real(entry_or(options.input_offsets, axis, 0))),
        output_offset_(Real(entry_or(options.output_offsets, axis, 0))) {
    if (coordinates_ == ResampleCoordinates::align_corners) {
      ratio_ = outputs > 1 ? Real(inputs - 1) / Real(outputs - 1) : 0;
    }
  }

  // Calls `read(input, weight)` for each input that `output` reads.
  template <class Read>
  void linear(Index output, const Read& read) const {
    const Real x = position(output);
    const Index below = clamped(std::floor(x));
    const Real fraction = x > 0 && below < last_ ? x - Real(below) : 0;
    read(below, 1 - fraction);
    if (fraction > 0) read(below + 1, fraction);
  }

  [[nodiscard]] Index nearest(Index output) const {
    if (!rounding_ && !directml_ && coordinates_ == ResampleCoordinates::half_pixel) {
      return clamped(std::floor((Real(output) + kHalf) * ratio_));
    }
    const Real x = position(output);
    const Real below = std::floor(x);
    switch (rounding_.value_or(default_rounding())) {
      case ResampleRounding::floor:
        return clamped(below);
      case ResampleRounding::ceil:
        return clamped(std::ceil(x));
      case ResampleRounding::half_down:
        return clamped(x - below > kHalf ? below + 1 : below);
      default:
        return clamped(x - below >= kHalf ? below + 1 : below);
    }
  }

 private:
  static constexpr Real kHalf = 0.5;

  [[nodiscard]] Real position(Index output) const {
    const auto o = Real(output);
    if (directml_) return (o - output_offset_) / scale_ - input_offset_;
    return coordinates_ == ResampleCoordinates::half_pixel ? (o + kHalf) * ratio_ - kHalf : o * ratio_;
  }

  [[nodiscard]] ResampleRounding default_rounding() const {
    if (directml_) return ResampleRounding::half_down;
    return coordinates_ == ResampleCoordinates::asymmetric ? ResampleRounding::floor
                                                           : ResampleRounding::half_up;
  }

  [[nodiscard]] Index clamped(Real index) const {
    return static_cast<Index>(std::clamp<double>(index, 0, static_cast<double>(last_)));
  }

  bool directml_;
  ResampleCoordinates coordinates_;
  std::optional<ResampleRounding> rounding_;
  Index last_;
  Real scale_;
  Real ratio_;
  Real input_offset_;
  Real output_offset_;
};

template <class Real>
ResampleTable transpose_map(const ResampleOptions& options, int axis, Index inputs, Index outputs) {
  const AxisMap<Real> map(options, axis, inputs, outputs);
  const auto for_each_read = [&](const auto& visit) {
    for (Index output = 0; output < outputs; ++output) {
      if (options.mode == ResampleMode::nearest) {
        visit(output, map.nearest(output), Real(1));
      } else {
        map.linear(output, [&](Index input, Real weight) { visit(output, input, weight); });
      }
    }
  };

  ResampleTable table;
  table.first.resize(inputs);
  table.start.resize(inputs + 1);
  bool identity = inputs == outputs;
  for_each_read([&](Index output, Index input, Real weight) {
    if (table.start[input + 1]++ == 0) table.first[input] = static_cast<std::int32_t>(output);
    identity &= input == output && weight == 1;
  });
  if (identity) return {};
  for (Index input = 0; input < inputs; ++input) table.start[input + 1] += table.start[input];
  table.weights.resize(table.start.back());
  for_each_read([&](Index output, Index input, Real weight) {
    table.weights[table.start[input] + output - table.first[input]] = weight;
  });
  return table;
}

}  // namespace

bool is_plain_copy(const ResampleOptions& options, int axis, Index inputs, Index outputs) {
  return inputs == outputs && entry_or(options.scales, axis, 1) == 1 &&
         entry_or(options.input_offsets, axis, 0) == -entry_or(options.output_offsets, axis, 0);
}

ResampleTable make_resample_table(const ResampleOptions& options, DType dtype, int axis, Index inputs,
                                  Index outputs) {
  const bool precise = dtype == DType::float64 && options.mode == ResampleMode::linear;
  return precise ? transpose_map<double>(options, axis, inputs, outputs)
                 : transpose_map<float>(options, axis, inputs, outputs);
}

}  // namespace retrograd
