#include "cpu/conv/plan.h"

#include <cstdlib>
#include <optional>
#include <string_view>
#include <utility>

#include "core/scratch.h"
#include "core/text.h"
#include "cpu/conv/repeats.h"
#include "retrograd/error.h"

namespace retrograd::cpu::conv {
namespace {

// RETROGRAD_ALGORITHM=direct keeps every automatic choice away from Winograd.
bool environment_allows_winograd() {
  static const bool allows = [] {
    const char* const text = std::getenv("RETROGRAD_ALGORITHM");  // NOLINT(concurrency-mt-unsafe)
    const std::string_view value = text != nullptr ? text : "";
    if (value.empty() || value == "auto" || value == "direct") return value != "direct";
    throw InvalidArgument(concat("RETROGRAD_ALGORITHM is '", value, "', but must be 'auto' or 'direct'"));
  }();
  return allows;
}

double packing_cycles(const Algorithm& algorithm) {
  return static_cast<double>(algorithm.packed_floats()) * 2 * kCyclesPerFarFloat;
}

enum class Use : std::uint8_t { once, often };

// Null where there is nothing to write.
std::unique_ptr<const Algorithm> choose(const Layer& layer, ConvAlgorithm wanted, Use use) {
  if (layer.width == 0 || layer.rows.target == 0 || layer.columns.target == 0) return nullptr;
  std::unique_ptr<const Algorithm> best;
  const auto cost = [use](const Algorithm& algorithm) {
    return algorithm.cycles() + (use == Use::once ? packing_cycles(algorithm) : 0);
  };
  const auto consider = [&](std::unique_ptr<const Algorithm> other) {
    if (other && (!best || cost(*other) < cost(*best))) best = std::move(other);
  };
  if (may_use_winograd(wanted)) {
    consider(make_winograd(layer, 2));
    consider(make_winograd(layer, 4));
  }
  if (wanted != ConvAlgorithm::winograd || !best) {
    consider(make_direct(layer));
    consider(make_scatter(layer));
    consider(make_rowwise(layer));
    consider(make_lanewise(layer));
    consider(make_sheets(layer));
    if (use == Use::once) consider(make_unpacked(layer));
  }
  return best;
}

void pack(const Algorithm& algorithm, const Filter& filter, float* packed, Executor* executor) {
  if (algorithm.packed_floats() == 0) return;
  algorithm.pack(filter, packed, Team(executor, packing_cycles(algorithm) / kCyclesPerNanosecond));
}

// Where groups straddle the vectors that bits are kept by, an image is summed first and finished afterwards.
void run_in_two_passes(const Layer& layer, const Algorithm& algorithm, const Call& call) {
  const Index channels = layer.groups * layer.width;
  const Shape shape{1, channels, layer.rows.target, layer.columns.target};
  const Scratch sums((element_count(shape) + kSlack) * kFloatBytes);
  const Epilogue plain{.target = Tensor(ConstView(sums.data<float>(), shape, Layout::channels_last))};
  for (Index image = 0; image < call.batch; ++image) {
    Tensor source = call.source;
    source.data = source.at(image, 0, 0, 0);
    algorithm.run({call.packed, 1, source, plain, call.team});
    call.team.run(layer.rows.target, 0, [&](Index y, std::byte* /*scratch*/) {
      layer.kernels.finish(call.epilogue, {image, {y, 1}, {0, layer.columns.target}, {0, channels}},
                           {sums.data<float>() + y * layer.columns.target * channels, 0, channels});
    });
  }
}

void run(const Layer& layer, const Algorithm& algorithm, const float* packed, const ConstView& source,
         Epilogue epilogue, Executor* executor, const Filter* filter = nullptr) {
  const Index batch = source.shape()[0];
  if (batch == 0) return;
  epilogue.set_bit_strides(layer.groups * layer.width, layer.rows.target, layer.columns.target,
                           layer.kernels.lanes);
  const double arithmetic =
      algorithm.cycles() * static_cast<double>(batch) / static_cast<double>(layer.batch);
  const Index floats = element_count(source.shape()) +
                       batch * layer.rows.target * layer.columns.target * layer.groups * layer.width;
  const Team team(executor, std::max(arithmetic, static_cast<double>(floats) * kCyclesPerFarFloat) /
                                kCyclesPerNanosecond);
  const Tensor tensor(source);
  const Call call{packed, batch, tensor, epilogue, team, filter};
  std::optional<Repeats> repeats;
  if (layer.direction == Direction::forward && algorithm.rounds_by_place() && epilogue.target.is_native())
    repeats.emplace(layer, call);
  if (epilogue.has_bits() && !algorithm.finishes_whole_vectors()) {
    run_in_two_passes(layer, algorithm, call);
  } else {
    algorithm.run(call);
  }
  if (repeats) repeats->apply();
}

std::string describe(const Layer& layer, const Algorithm* algorithm) {
  return algorithm != nullptr ? concat(algorithm->describe(), ", ", to_string(layer.kernels.isa)) : "empty";
}

}  // namespace

bool may_use_winograd(ConvAlgorithm wanted) {
  return wanted == ConvAlgorithm::automatic ? environment_allows_winograd()
                                            : wanted == ConvAlgorithm::winograd;
}

Plan::Plan(const ConvProblem& problem, Direction direction, const Packer& packer, Executor* executor)
    : layer_(std::make_unique<Layer>(problem, direction, active_isa())),
      algorithm_(choose(*layer_, problem.algorithm, Use::often)) {
  if (!algorithm_) return;
  packed_ = packer(
      {algorithm_->packing_order(), algorithm_->packed_floats(), [&](const ConvFilter& filter, float* to) {
         pack(*algorithm_, Filter(*layer_, filter), to, executor);
       }});
}

void Plan::run(const ConstView& source, const Epilogue& epilogue, Executor* executor) const {
  if (algorithm_) conv::run(*layer_, *algorithm_, packed_->data(), source, epilogue, executor);
}

Index Plan::bit_bytes_per_pixel() const {
  return conv::bit_bytes_per_pixel(layer_->groups * layer_->width, layer_->kernels.lanes);
}

std::string Plan::describe() const { return conv::describe(*layer_, algorithm_.get()); }

void run_once(const ConvProblem& problem, const ConvFilter& filter, const ConstView& dy,
              const Epilogue& epilogue, Executor* executor) {
  const Layer layer(problem, Direction::backward, active_isa());
  const auto algorithm = choose(layer, problem.algorithm, Use::once);
  if (!algorithm || problem.batch == 0) return;
  const Scratch packed(algorithm->packed_floats() * kFloatBytes);
  const Filter weights(layer, filter);
  pack(*algorithm, weights, packed.data<float>(), executor);
  run(layer, *algorithm, packed.data<float>(), dy, epilogue, executor, &weights);
}

std::string describe_once(const ConvProblem& problem) {
  const Layer layer(problem, Direction::backward, active_isa());
  return describe(layer, choose(layer, problem.algorithm, Use::once).get());
}

}  // namespace retrograd::cpu::conv
