#include <algorithm>
#include <bit>

#include "gpu/gpu.h"
#include "gpu/runtime/failure.h"
#include "gpu/walk.h"

namespace retrograd::gpu {
namespace {

// Kinds of axis: the sums run over the first, and the parameters vary along the second.
constexpr int kRow = 0;
constexpr int kColumn = 1;

// The threads that a GPU runs in step, and whose accesses it joins into one.
constexpr Index kWarp = 32;

Index power_of_two_from(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(std::max<Index>(count, 1))));
}

// The kind of the innermost axis in memory goes first, and holds the lanes.
BatchNormArguments arrange(const BatchNormProblem& problem) {
  const auto& [mean, variance, scale] = problem.parameters;
  const auto& [dx, dscale, dbias] = problem.gradients;
  std::vector<Axis> axes = axes_of(
      problem.x.shape(), {problem.dy, problem.x, problem.dy_gate, dx, mean, variance, scale, dscale, dbias});
  for (int axis = 0; axis < mean.rank(); ++axis) axes[axis].kind = mean.shape()[axis] == 1 ? kRow : kColumn;
  sort_by_memory(axes, dx ? kNormDx : kNormDy);
  const int inner_kind = axes.front().kind;
  std::stable_partition(axes.begin(), axes.end(), [&](const Axis& axis) { return axis.kind == inner_kind; });
  merge(axes);

  BatchNormArguments arguments{};
  arguments.walk = make_walk(axes, 0);
  const auto split = static_cast<int>(std::ranges::count(axes, inner_kind, &Axis::kind));
  const auto assign = [&](int kind, int* range, Index& count) {
    range[0] = kind == inner_kind ? 0 : split;
    range[1] = kind == inner_kind ? split : arguments.walk.rank;
    count = 1;
    for (int axis = range[0]; axis < range[1]; ++axis) {
      count *= axes[axis].size == 0 ? 0 : arguments.walk.axes[axis].size.value;
    }
  };
  assign(kColumn, arguments.column_axes, arguments.columns);
  assign(kRow, arguments.row_axes, arguments.rows);
  arguments.parameter_type = static_cast<int>(mean.dtype());
  arguments.epsilon = static_cast<float>(problem.epsilon);
  return arguments;
}

// How many threads of a group share a column. A warp lies along the memory if it can, and beyond that the
// group goes as deep as there are rows to keep it busy.
Index depth_for(Index threads, Index columns, Index rows, bool columns_first) {
  const Index busy = power_of_two_from(ceil_div(rows, kNormRowsPerThread));
  if (columns_first)
    return std::min(threads / std::min(kWarp, power_of_two_from(columns)), power_of_two_from(rows));
  return std::min(threads, std::max(busy, std::min(kWarp, power_of_two_from(rows))));
}

void set_width(BatchNormArguments& arguments, Index width) {
  arguments.width = static_cast<int>(width);
  arguments.column_groups = divisor(ceil_div(arguments.columns, width));
}

void enqueue(const BatchNormProblem& problem, Queue& queue) {
  const auto& [dx_view, dscale_view, dbias_view] = problem.gradients;
  queue.check_usable();
  check_type(queue.gpu(), "dy", problem.dy.dtype());
  Binder bind(queue.gpu());
  const Binding dy = bind.elements("dy", problem.dy);
  const Binding x = dscale_view ? bind.elements("x", problem.x) : Binding{};
  const Binding gate = bind.elements("dy_gate", problem.dy_gate);
  const Binding dx = bind.elements("dx (out)", dx_view);
  const Binding mean = bind.bytes("mean", problem.parameters.mean);
  const Binding variance = bind.bytes("variance", problem.parameters.variance);
  const Binding scale = bind.bytes("scale", problem.parameters.scale);
  const Binding dscale = bind.bytes("dscale (out)", dscale_view);
  const Binding dbias = bind.bytes("dbias (out)", dbias_view);
  const bool has_sums = dscale_view || dbias_view;
  BatchNormArguments arguments = arrange(problem);
  if (arguments.columns == 0 || !(has_sums || dx_view)) return;

  const Program program{
      .file = KernelFile::batch_norm, .dtype = problem.dy.dtype(), .wide = needs_wide(bind.reach())};
  const Index threads = thread_count(program);
  const Index depth = depth_for(threads, arguments.columns, arguments.rows, arguments.column_axes[0] == 0);
  set_width(arguments, threads / depth);
  arguments.slabs = ceil_div(arguments.rows, depth * kNormRowsPerThread);
  const std::shared_ptr<Memory> sums =
      has_sums ? queue.scratch(arguments.slabs * arguments.columns * 2 * kLanes * Index{sizeof(float)})
               : nullptr;
  const Binding partials = sums ? sums->binding() : Binding{};
  launch(queue, program, arguments.slabs * arguments.column_groups.value,
         {dy, x, gate, dx, mean, variance, scale, partials}, arguments);
  if (!has_sums) return;

  // There is little left to read, so the slabs get all the threads that they can use.
  set_width(arguments, threads / std::min(threads, power_of_two_from(arguments.slabs)));
  launch(queue, program, arguments.column_groups.value, {partials, variance, dscale, dbias}, arguments, 1);
}

}  // namespace

void batch_norm_grad(const BatchNormProblem& problem, const Device& device) {
  in_the_name_of("batch_norm_grad", [&] { enqueue(problem, Queue::of(device)); });
}

}  // namespace retrograd::gpu
