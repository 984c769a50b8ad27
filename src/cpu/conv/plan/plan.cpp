#include "cpu/conv/plan/plan.h"

#include <algorithm>
#include <optional>

#include "core/scratch.h"
#include "core/text.h"
#include "cpu/conv/plan/cost.h"
#include "cpu/conv/plan/repeats.h"

namespace retrograd::cpu::conv {
namespace {

void pack(const Algorithm& algorithm, const Filter& filter, float* packed, Executor* executor) {
  if (algorithm.packed_floats() == 0) return;
  algorithm.pack(filter, packed,
                 Team(executor, packing_cycles(algorithm.packed_floats()) / kCyclesPerNanosecond));
}

// Where groups straddle the vectors that bits are kept by, an image is summed first and finished afterwards.
void run_in_two_passes(const Layer& layer, const Choice& choice, const Call& call) {
  const Index channels = layer.groups * layer.target_channels;
  const Shape shape{1, channels, layer.rows.target, layer.columns.target};
  const Scratch sums((element_count(shape) + kSlack) * kFloatBytes);
  const Epilogue plain{.target = Tensor(ConstView(sums.data<float>(), shape, Layout::channels_last))};
  for (Index image = 0; image < call.batch; ++image) {
    Tensor source = call.source;
    source.data = source.at(image, 0, 0, 0);
    choice.run(layer, {call.packed, 1, source, plain, call.team});
    call.team.run(layer.rows.target, 0, [&](Index y, std::byte* /*scratch*/) {
      layer.kernels.finish(call.epilogue, {image, {y, 1}, {0, layer.columns.target}, {0, channels}},
                           {sums.data<float>() + y * layer.columns.target * channels, 0, channels});
    });
  }
}

void run(const Layer& layer, const Choice& choice, const float* packed, const ConstView& source,
         Epilogue epilogue, Executor* executor, const Filter* filter = nullptr) {
  const Index batch = source.shape()[0];
  if (batch == 0) return;
  epilogue.set_bit_strides(layer.groups * layer.target_channels, layer.rows.target, layer.columns.target,
                           layer.kernels.lanes);
  const Algorithm& algorithm = *choice.algorithm;
  const double arithmetic = cycles_of(algorithm.work()) * real(batch) / real(layer.batch);
  const Index floats = element_count(source.shape()) + batch * layer.rows.target * layer.columns.target *
                                                           layer.groups * layer.target_channels;
  const Team team(executor, std::max(arithmetic, memory_cycles(real(floats))) / kCyclesPerNanosecond);
  const Tensor tensor(source);
  const Call call{packed, batch, tensor, epilogue, team, filter};
  std::optional<Repeats> repeats;
  if (layer.direction == Direction::forward && algorithm.rounds_by_place() && epilogue.target.is_native())
    repeats.emplace(layer, call);
  if (epilogue.has_bits() && !algorithm.finishes_whole_vectors()) {
    run_in_two_passes(layer, choice, call);
  } else {
    choice.run(layer, call);
  }
  if (repeats) repeats->apply();
}

std::string describe(const Layer& layer, const Algorithm* algorithm) {
  return algorithm != nullptr ? concat(algorithm->describe(), ", ", to_string(layer.kernels.isa)) : "empty";
}

}  // namespace

Plan::Plan(const ConvProblem& problem, Direction direction, const Packer& packer, Executor* executor,
           Zeros zeros)
    : layer_(std::make_unique<Layer>(problem, direction, active_isa())),
      choice_(choose(*layer_, {problem.algorithm, Use::often, zeros})) {
  const Algorithm* const algorithm = choice_.algorithm.get();
  if (algorithm == nullptr) return;
  packed_ = packer(
      {algorithm->packing_order(), algorithm->packed_floats(), [&](const ConvFilter& filter, float* to) {
         pack(*algorithm, Filter(*layer_, filter), to, executor);
       }});
}

void Plan::run(const ConstView& source, const Epilogue& epilogue, Executor* executor) const {
  if (choice_.algorithm) conv::run(*layer_, choice_, packed_->data(), source, epilogue, executor);
}

Index Plan::bit_bytes_per_pixel() const {
  return conv::bit_bytes_per_pixel(layer_->groups * layer_->target_channels, layer_->kernels.lanes);
}

std::string Plan::describe() const { return conv::describe(*layer_, choice_.algorithm.get()); }

void run_once(const ConvProblem& problem, const ConvFilter& filter, const ConstView& dy,
              const Epilogue& epilogue, Executor* executor) {
  const Layer layer(problem, Direction::backward, active_isa());
  const Choice choice = choose(layer, {problem.algorithm, Use::once});
  if (!choice.algorithm || problem.batch == 0) return;
  const Scratch packed(choice.algorithm->packed_floats() * kFloatBytes);
  const Filter weights(layer, filter);
  pack(*choice.algorithm, weights, packed.data<float>(), executor);
  run(layer, choice, packed.data<float>(), dy, epilogue, executor, &weights);
}

std::string describe_once(const ConvProblem& problem) {
  const Layer layer(problem, Direction::backward, active_isa());
  return describe(layer, choose(layer, {problem.algorithm, Use::once}).algorithm.get());
}

}  // namespace retrograd::cpu::conv
