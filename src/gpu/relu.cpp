#include "gpu/gpu.h"
#include "gpu/runtime/failure.h"
#include "gpu/walk.h"

namespace retrograd::gpu {
namespace {

void enqueue(const ReluProblem& problem, Queue& queue) {
  queue.check_usable();
  check_type(queue.gpu(), "dy", problem.dy.dtype());
  Binder bind(queue.gpu());
  const Binding dy = bind.elements("dy", problem.dy);
  const Binding x = bind.elements("x", problem.x);
  const Binding dx = bind.elements("dx (out)", problem.dx);

  std::vector<Axis> axes = axes_of(problem.dx.shape(), {problem.dx, problem.dy, problem.x});
  sort_by_memory(axes, kReluDx);
  merge(axes);
  const ReluArguments arguments{.walk = make_walk(axes, 0),
                                .passes_nan = problem.nan == ReluNan::pass ? 1 : 0};
  const Program program{
      .file = KernelFile::relu, .dtype = problem.dy.dtype(), .wide = needs_wide(bind.reach())};
  const Index groups = ceil_div(arguments.walk.count, Index{kReluQuadsPerThread} * thread_count(program));
  launch(queue, program, groups, {dy, x, dx}, arguments);
}

}  // namespace

void relu_grad(const ReluProblem& problem, const Device& device) {
  in_the_name_of("relu_grad", [&] { enqueue(problem, Queue::of(device)); });
}

}  // namespace retrograd::gpu
