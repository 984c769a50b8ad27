#include "problem/resample.h"

#include <cmath>

#include "core/checker.h"
#include "problem/resample_map.h"

namespace retrograd {
namespace {

// A table grows with its axis; this keeps it within 32-bit indices and a few GiB.
constexpr Index kLongestAxis = Index{1} << 27;

// Within these, no position in float32 is NaN.
constexpr double kLargestFactor = 1e30;

void check_per_axis(const Checker& check, const char* name, const std::vector<double>& values, int rank,
                    double least) {
  if (!values.empty() && std::ssize(values) != rank) {
    check.fail(name, " has ", values.size(), " entries, but needs one for each of the ", rank, " axes");
  }
  for (std::size_t axis = 0; axis < values.size(); ++axis) {
    if (std::isnan(values[axis]) || values[axis] < least || values[axis] > kLargestFactor) {
      check.fail(name, "[", axis, "] is ", values[axis], ", but must be from ", least, " to ",
                 kLargestFactor);
    }
  }
}

void check_options(const Checker& check, const ResampleOptions& options, int rank) {
  check.known("mode", options.mode, ResampleMode::linear);
  if (options.coordinates)
    check.known("coordinates", *options.coordinates, ResampleCoordinates::align_corners);
  if (options.rounding) check.known("rounding", *options.rounding, ResampleRounding::half_up);
  if (options.rounding && options.mode != ResampleMode::nearest) {
    check.fail("rounding is given, but mode is 'linear', which does not round");
  }
  if (options.coordinates && !(options.input_offsets.empty() && options.output_offsets.empty())) {
    check.fail("coordinates is given beside input_offsets or output_offsets, which replace it");
  }
  check_per_axis(check, "scales", options.scales, rank, 1 / kLargestFactor);
  check_per_axis(check, "input_offsets", options.input_offsets, rank, -kLargestFactor);
  check_per_axis(check, "output_offsets", options.output_offsets, rank, -kLargestFactor);
}

}  // namespace

ResampleProblem validate_resample(const ConstView& dy, const View& dx, const ResampleOptions& options) {
  const Checker check("resample_grad", options.device != nullptr);
  const Argument incoming("dy", dy);
  const Argument outgoing("dx (out)", dx);
  check.view(incoming);
  check.view(outgoing);
  check.same_type(outgoing, incoming);
  if (dx.rank() != dy.rank())
    check.fail("input_shape is ", dx.shape(), ", but must have the rank of dy, ", dy.shape());
  check_options(check, options, dy.rank());
  check.output(outgoing, {incoming});

  ResampleProblem problem{.dy = dy, .dx = dx, .tables = {}};
  if (element_count(dx.shape()) == 0) {
    if (element_count(dy.shape()) == 0) return problem;
    check.fail("input_shape is ", dx.shape(), ", which is empty, but dy is ", dy.shape());
  }
  for (int axis = 0; axis < dy.rank(); ++axis) {
    const Index inputs = dx.shape()[axis];
    const Index outputs = dy.shape()[axis];
    if (is_plain_copy(options, axis, inputs, outputs)) continue;
    if (std::max(inputs, outputs) > kLongestAxis) {
      check.fail("axis ", axis, " goes from ", inputs, " to ", outputs,
                 " elements, but a resampled axis has a limit of ", kLongestAxis);
    }
    // An empty dy may have long axes, which must cost nothing.
    const Index read = element_count(dy.shape()) > 0 ? outputs : 0;
    problem.tables[axis] = make_resample_table(options, dy.dtype(), axis, inputs, read);
  }
  return problem;
}

}  // namespace retrograd
