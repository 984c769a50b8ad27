#include "gpu/conv_geometry.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "gpu/walk.h"

namespace retrograd::gpu {
namespace {

Index phase_count(const ConvAxis& axis) { return std::min(axis.stride, axis.input); }

// Of the first phase, which is the longest.
Index phase_length(const ConvAxis& axis) { return ceil_div(axis.input, axis.stride); }

// The taps that lie on one phase are this far apart.
Index tap_step(const ConvAxis& axis) { return axis.stride / std::gcd(axis.stride, axis.dilation); }

// Each of the first tap_step taps starts a different phase. The other phases have no taps.
void append_phases(const ConvAxis& axis, std::vector<Phase>& phases) {
  const std::size_t first = phases.size();
  const Index step = tap_step(axis);
  phases.resize(first + phase_count(axis));
  for (Index tap = 0; tap < std::min(step, axis.taps); ++tap) {
    // The input on which output 0 has this tap.
    const Index input = tap * axis.dilation - axis.pad_before;
    const Index steps = floor_div(input, axis.stride);
    const Index phase = input - steps * axis.stride;
    if (phase >= phase_count(axis)) continue;
    phases[first + phase] = {.first_output = -steps,
                             .first_tap = static_cast<int>(tap),
                             .taps = static_cast<int>(ceil_div(axis.taps - tap, step))};
  }
}

// `piece` is how many of a phase's pixels a thread takes at a time.
PhasedAxis phased(const ConvAxis& axis, Index piece, Index filter_stride) {
  return {.phases = divisor(phase_count(axis)),
          .pieces = divisor(ceil_div(phase_length(axis), piece)),
          .input = axis.input,
          .output = axis.output,
          .stride = axis.stride,
          .tap_step = tap_step(axis),
          .output_step = axis.dilation / std::gcd(axis.stride, axis.dilation),
          .filter_stride = filter_stride};
}

// The furthest position, inside the tensors or outside, that a kernel works out along an axis.
bool is_wide(const ConvAxis& axis) {
  return needs_wide(axis.pad_before) ||
         needs_wide(axis.input + axis.pad_before + axis.taps * axis.dilation + 2 * kLanes * axis.stride);
}

ImageStrides image_strides(const std::optional<ConstView>& view, const ConvAxis& columns) {
  if (!view) return {};
  const Strides strides = strides_of(*view);
  return {.image = strides[0],
          .channel = strides[1],
          .row = strides[2],
          .column = strides[3],
          .phase_column = columns.stride < view->shape()[3] ? strides[3] * columns.stride : 0};
}

// A stride of 0 is an axis that is broadcast or has one element.
int runs_along_row(const ImageStrides& strides) {
  if (strides.column == 0) return 0;
  return strides.channel == 0 || std::abs(strides.column) < std::abs(strides.channel) ? 1 : 0;
}

}  // namespace

ConvGeometry::ConvGeometry(const ConvProblem& problem, const Hardware& hardware, std::optional<int> tile)
    : problem_(problem), tile_(tile ? *tile : quickest_tile(hardware)) {}

std::vector<Phase> ConvGeometry::phases() const {
  std::vector<Phase> phases;
  if (element_count(problem_.input_shape()) == 0) return {Phase{}};
  append_phases(problem_.rows, phases);
  append_phases(problem_.columns, phases);
  return phases;
}

Index ConvGeometry::pitch() const {
  return round_up(is_depthwise() ? problem_.groups : problem_.group_inputs(), kLanes);
}

Index ConvGeometry::tap_floats() const {
  return (is_depthwise() ? problem_.group_outputs() : problem_.out_channels) * pitch();
}

Index ConvGeometry::packed_floats() const { return problem_.taps() * tap_floats(); }

PackArguments ConvGeometry::pack_arguments(const ConvFilter& filter) const {
  const Strides weights = strides_of(filter.weights);
  const Index scale = filter.dy_scale ? strides_of(*filter.dy_scale)[0] : 0;
  const Index multiplier = problem_.group_outputs();
  const Axis lanes = is_depthwise() ? Axis{problem_.groups, {1, multiplier * weights[0], multiplier * scale}}
                                    : Axis{problem_.group_inputs(), {1, weights[1]}};
  const Axis filters{is_depthwise() ? multiplier : problem_.out_channels, {pitch(), weights[0], scale}};
  const Axis columns{problem_.columns.taps, {tap_floats(), weights[3]}};
  const Axis rows{problem_.rows.taps, {tap_floats() * columns.size, weights[2]}};
  return {.walk = make_walk({lanes, filters, columns, rows}, 0),
          .weight_type = static_cast<int>(filter.weights.dtype()),
          .scale_type = static_cast<int>(filter.dy_scale ? filter.dy_scale->dtype() : DType::float32)};
}

Index ConvGeometry::tile_count(const ConvTile& tile) const {
  const Index pixels = problem_.batch * phase_length(problem_.rows) * phase_length(problem_.columns);
  return ceil_div(pixels, tile.pixels) * ceil_div(problem_.group_inputs(), tile.channels) * problem_.groups *
         phase_count(problem_.rows) * phase_count(problem_.columns);
}

// All the tiles sum in the same order, so the choice changes no bit of the result.
int ConvGeometry::quickest_tile(const Hardware& hardware) const {
  // In multiply-adds: bringing one value into shared memory, with its address, and reading one out of it.
  constexpr double kLoadCost = 16;
  constexpr double kReadCost = 1;
  // A CPU runs a group's threads in turn, and so puts every accumulator away and back at each barrier.
  const double barrier_cost = hardware.is_cpu ? 32 : 0;
  const auto cost = [&](const ConvTile& tile) {
    const double step = tile.pixels * tile.channels * (1 + barrier_cost / tile.depth) +
                        kLoadCost * (tile.pixels + tile.channels) +
                        kReadCost * tile.threads() * (tile.thread_pixels + tile.thread_channels);
    // A unit with a single group has nothing to do while that waits for memory.
    return step * static_cast<double>(std::max<Index>(ceil_div(tile_count(tile), hardware.compute_units), 2));
  };
  return static_cast<int>(std::ranges::min_element(kConvTiles, {}, cost) - kConvTiles.begin());
}

ConvGeometry::Run ConvGeometry::arrange(const ConvOperands& operands, Index reach) const {
  ConvArguments arguments{};
  arguments.dy = image_strides(operands.dy, problem_.columns);
  arguments.dx = image_strides(operands.dx, problem_.columns);
  arguments.add = image_strides(operands.add, problem_.columns);
  arguments.gate = image_strides(operands.gate, problem_.columns);
  arguments.groups = divisor(problem_.groups);
  arguments.batch = problem_.batch;
  arguments.group_inputs = problem_.group_inputs();
  arguments.group_outputs = problem_.group_outputs();
  arguments.pitch = pitch();
  arguments.dy_along_row = runs_along_row(arguments.dy);
  arguments.dx_along_row = runs_along_row(arguments.dx);
  const bool quads_in_rows = is_depthwise() && arguments.dx_along_row != 0;
  arguments.rows =
      phased(problem_.rows, is_depthwise() ? kDepthwiseRun : 1, tap_floats() * problem_.columns.taps);
  arguments.columns = phased(problem_.columns, quads_in_rows ? kLanes : 1, tap_floats());

  Program program{.file = KernelFile::conv, .dtype = problem_.dtype, .tile = tile_};
  Index groups = tile_count(tile());
  arguments.channel_pieces = divisor(ceil_div(problem_.group_inputs(), tile().channels));
  if (is_depthwise()) {
    program = {.file = KernelFile::depthwise, .dtype = problem_.dtype};
    arguments.channel_pieces = divisor(ceil_div(problem_.groups, quads_in_rows ? 1 : kLanes));
    const auto pieces = [](const PhasedAxis& axis) { return axis.phases.value * axis.pieces.value; };
    groups = ceil_div(
        problem_.batch * arguments.channel_pieces.value * pieces(arguments.rows) * pieces(arguments.columns),
        thread_count(program));
  }
  // A quad may start up to three columns outside dy.
  const Index margin = (kLanes - 1) * std::abs(arguments.dy.column);
  program.wide = is_wide(problem_.rows) || is_wide(problem_.columns) ||
                 needs_wide(std::max({reach + margin, packed_floats(), groups * thread_count(program)}));
  return {.program = program, .groups = groups, .arguments = arguments};
}

}  // namespace retrograd::gpu
