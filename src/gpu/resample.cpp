#include <algorithm>
#include <bit>
#include <cstdint>

#include "gpu/gpu.h"
#include "gpu/runtime/failure.h"
#include "gpu/walk.h"

namespace retrograd::gpu {
namespace {

std::int32_t bits_of(double weight) { return std::bit_cast<std::int32_t>(static_cast<float>(weight)); }

// Fills `tables` as ResampleArguments describes.
ResampleArguments arrange(const ResampleProblem& problem, std::vector<std::int32_t>& tables) {
  // A resampled axis is of a kind of its own: its number, plus 1.
  std::vector<Axis> axes = axes_of(problem.dx.shape(), {problem.dx, problem.dy});
  for (int axis = 0; axis < problem.dx.rank(); ++axis) {
    if (!problem.tables[axis].is_identity()) axes[axis].kind = axis + 1;
  }
  sort_by_memory(axes, kResampleDx);
  merge(axes);
  const auto plain = std::ranges::find(axes, 0, &Axis::kind);

  ResampleArguments arguments{};
  arguments.walk = make_walk(axes, plain == axes.end() ? -1 : static_cast<int>(plain - axes.begin()));
  arguments.inner = arguments.middle = -1;
  tables = {bits_of(1)};
  for (int axis = 0; axis < arguments.walk.rank; ++axis) {
    arguments.table[axis] = axes[axis].kind == 0 ? -1 : std::ssize(tables);
    if (axes[axis].kind == 0) continue;
    if (arguments.inner < 0) {
      arguments.inner = axis;
    } else if (arguments.middle < 0) {
      arguments.middle = axis;
    } else {
      arguments.has_outer = 1;
    }
    const ResampleTable& table = problem.tables[axes[axis].kind - 1];
    tables.insert(tables.end(), table.first.begin(), table.first.end());
    tables.insert(tables.end(), table.start.begin(), table.start.end());
    std::ranges::transform(table.weights, std::back_inserter(tables), bits_of);
  }
  return arguments;
}

void enqueue(const ResampleProblem& problem, Queue& queue) {
  queue.check_usable();
  check_type(queue.gpu(), "dy", problem.dy.dtype());
  Binder bind(queue.gpu());
  const Binding dy = bind.elements("dy", problem.dy);
  const Binding dx = bind.elements("dx (out)", problem.dx);
  if (element_count(problem.dx.shape()) == 0) return;

  std::vector<std::int32_t> contents;
  const ResampleArguments arguments = arrange(problem, contents);
  const std::shared_ptr<const Memory> tables = queue.gpu().table(std::as_bytes(std::span(contents)));
  const Program program{.file = KernelFile::resample,
                        .dtype = problem.dy.dtype(),
                        .wide = needs_wide(std::max<Index>(bind.reach(), std::ssize(contents)))};
  launch(queue, program, ceil_div(arguments.walk.count, thread_count(program)), {dy, tables->binding(), dx},
         arguments);
}

}  // namespace

void resample_grad(const ResampleProblem& problem, const Device& device) {
  in_the_name_of("resample_grad", [&] { enqueue(problem, Queue::of(device)); });
}

}  // namespace retrograd::gpu
