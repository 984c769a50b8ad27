#include "network/operations.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/parallel.h"
#include "core/text.h"
#include "cpu/conv/plan/plan.h"
#include "cpu/pool/kernels.h"
#include "cpu/product/kernels.h"
#include "problem/resample_map.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;
namespace pool = cpu::pool;
using cpu::product::Factor;

// A strip of sums stays in the first-level cache.
constexpr Index kStripFloats = 4096;
constexpr double kNanosecondsPerElement = 0.4;

// Some pixels of a row, and where their sums go.
struct Strip {
  const Operands& operands;
  conv::Box box;
  conv::Patch sums;

  [[nodiscard]] conv::Tensor source(std::size_t i) const { return conv::Tensor(operands.sources[i]); }
  // A source of one pixel per image is broadcast.
  [[nodiscard]] Factor factor(std::size_t i) const {
    const Shape& shape = operands.sources[i].shape();
    if (shape[2] * shape[3] == 1) return {source(i).floats_at(box.image, 0, 0, 0), 0};
    return {source(i).floats_at(box.image, box.rows.first, box.columns.first, 0), shape[1]};
  }
  [[nodiscard]] pool::Gathering gathering(const pool::ImageReads& reads) const {
    const conv::Tensor from = source(0);
    return {
        {from.floats_at(box.image, 0, 0, 0), from.row / conv::kFloatBytes, from.column / conv::kFloatBytes},
        reads,
        box.rows.first,
        {box.columns.first, box.columns.first + box.columns.count},
        box.channels.count,
        sums.data,
        sums.column};
  }
  [[nodiscard]] pool::Band<std::uint8_t> winners(const Shape& pooled) const {
    const Index row = pooled[3] * sums.column;
    return {reinterpret_cast<std::uint8_t*>(operands.winners) + box.image * pooled[2] * row, row,
            sums.column};
  }
};

// Computes a target of `shape` strip by strip: `fill` gives the sums, and the epilogue does the rest.
Operation by_strips(std::string name, const Shape& shape, std::function<void(const Strip&)> fill) {
  const conv::Kernels engine(cpu::active_isa());
  const Index pitch = round_up(shape[1], engine.lanes);
  const Index width = even_piece(shape[3], kStripFloats / pitch);
  return {std::move(name), [=, fill = std::move(fill)](const Operands& operands) {
            conv::Epilogue epilogue = operands.epilogue;
            epilogue.set_bit_strides(shape[1], shape[2], shape[3], engine.lanes);
            const Index elements =
                operands.images() * element_count(shape) + element_count(operands.sources[0].shape());
            const Team team(operands.executor, kNanosecondsPerElement * static_cast<double>(elements));
            const Index bytes = (width * pitch + conv::kSlack) * conv::kFloatBytes;
            team.run(operands.images() * shape[2], bytes, [&](Index row, std::byte* scratch) {
              for (Index x = 0; x < shape[3]; x += width) {
                const conv::Span columns{x, std::min(width, shape[3] - x)};
                const Strip strip{operands,
                                  {row / shape[2], {row % shape[2], 1}, columns, {0, shape[1]}},
                                  {reinterpret_cast<float*>(scratch), columns.count * pitch, pitch}};
                fill(strip);
                engine.finish(epilogue, strip.box, strip.sums);
              }
            });
          }};
}

// Lays the sources side by side from `first_channel` on, and multiplies by `scale` unless that is empty.
Operation gather_channels(const char* name, const Shape& shape, Index first_channel,
                          std::span<const double> scale) {
  const conv::Load load = conv::load_kernel(cpu::active_isa());
  const auto multiply = cpu::product::kernels(cpu::active_isa()).multiply;
  return by_strips(
      name, shape, [=, factors = std::vector<float>(scale.begin(), scale.end())](const Strip& strip) {
        const conv::Patch& sums = strip.sums;
        conv::Box box = strip.box;
        Index channel = 0;
        for (std::size_t i = 0; i < strip.operands.sources.size(); ++i, channel += box.channels.count) {
          box.channels = {first_channel, std::min(strip.operands.sources[i].shape()[1], shape[1])};
          load(strip.source(i), box, sums.at(0, 0, channel));
        }
        if (factors.empty()) return;
        multiply({sums.data, sums.column}, {factors.data(), 0}, box.columns.count, shape[1], sums.data,
                 sums.column);
      });
}

struct Lowering {
  Operations operator()(const Conv& layer) const {
    ConvProblem problem = validate_conv(DType::float32, with_batch(inputs[0], options.images),
                                        layer.filter.shape(), layer.options);
    if (problem.algorithm == ConvAlgorithm::automatic) problem.algorithm = options.algorithm;
    if (!problem.winograd_applies()) problem.algorithm = ConvAlgorithm::direct;

    FilterStore::Layer filter(*options.filters, layer.filter, step.scale);
    const auto operation_of = [&](const auto& plan) -> Operation {
      return {concat(name_of(step.layer), " ", layer.filter.shape(), " (", plan->describe(), ")"),
              [plan](const Operands& call) { plan->run(call.sources[0], call.epilogue, call.executor); }};
    };
    const auto plan_for = [&](conv::Direction direction, bool is_sparse) {
      const conv::Layer sizes(problem, direction, cpu::active_isa());
      const conv::Packer packer =
          filter.packer(concat(direction == conv::Direction::forward ? "forward " : "backward ",
                               problem.groups, " ", to_string(sizes.kernels.isa)));
      return operation_of(std::make_shared<const conv::Plan>(problem, direction, packer, options.executor, is_sparse ? conv::Zeros::half : conv::Zeros::few));
    };
    return {
        plan_for(conv::Direction::forward, options.has_sparse_input),
        {options.is_input_differentiable ? plan_for(conv::Direction::backward, options.has_sparse_gradient)
                                         : Operation{}}};
  }

  Operations operator()(const Concatenate& /*layer*/) const {
    const std::span<const double> scale = step.scale;
    const char* name = inputs.size() > 1 ? "concatenate" : scale.empty() ? "copy" : "scale";
    Operations operations{gather_channels(name, step.shape, 0, scale), {}};
    Index first = 0;
    for (const Shape& part : inputs) {
      operations.backward.push_back(
          gather_channels(name, part, first, scale.empty() ? scale : scale.subspan(first, part[1])));
      first += part[1];
    }
    return operations;
  }

  // A flat value is its image with the channels first.
  Operations operator()(const Flatten& /*layer*/) const {
    const auto copy = make_copy(inputs[0]).run;
    const auto unflattened = [shape = inputs[0]](const void* data, const Operands& call) {
      return ConstView(data, DType::float32, with_batch(shape, call.images()));
    };
    const auto forward = [=](const Operands& call) {
      const conv::Tensor target(unflattened(call.epilogue.target.data, call));
      copy({call.sources, {.target = target}, nullptr, call.executor});
    };
    const auto backward = [=](const Operands& call) {
      const ConstView source = unflattened(call.sources[0].data(), call);
      copy({{&source, 1}, call.epilogue, nullptr, call.executor});
    };
    return {{"flatten", forward}, {{"flatten", backward}}};
  }

  Operations operator()(const Multiply& /*layer*/) const {
    const cpu::product::Kernels kernels = cpu::product::kernels(cpu::active_isa());
    const Operation multiply = by_strips("multiply", step.shape, [kernels](const Strip& strip) {
      kernels.multiply(strip.factor(0), strip.factor(1), strip.box.columns.count, strip.box.channels.count,
                       strip.sums.data, strip.sums.column);
    });
    if (inputs[1] == step.shape) return {multiply, {multiply, multiply}};
    const Index pixels = step.shape[2] * step.shape[3];
    const Operation dot = by_strips("multiply and sum", inputs[1], [=](const Strip& strip) {
      kernels.dot(strip.factor(0), strip.factor(1), pixels, strip.box.channels.count, strip.sums.data);
    });
    return {multiply, {multiply, dot}};
  }

  Operations operator()(const MaxPool& layer) const {
    const pool::Kernels kernels = pool::kernels(cpu::active_isa());
    const auto reads = pool::ImageReads::forward(validate_max_windows(check, inputs[0], layer.options));
    const Shape pooled = step.shape;
    const auto forward = [=](const Strip& strip) {
      kernels.maximum(strip.gathering(reads), strip.winners(pooled));
    };
    const auto backward = [=, transposed = reads.transposed(inputs[0])](const Strip& strip) {
      kernels.sum_winners(strip.gathering(transposed), strip.winners(pooled));
    };
    return {by_strips("max_pool", pooled, forward),
            {by_strips("max_pool", inputs[0], backward)},
            pooled[2] * pooled[3] * round_up(pooled[1], conv::Kernels(cpu::active_isa()).lanes)};
  }

  Operations operator()(const AveragePool& layer) const {
    const PoolWindows windows = validate_average_windows(check, inputs[0], layer.options);
    return weighted_sums([&](int axis) {
      return make_average_table(axis == 2 ? windows.rows : windows.columns, layer.options.include_padding);
    });
  }

  Operations operator()(const AdaptivePool& /*layer*/) const {
    return weighted_sums([&](int axis) { return make_adaptive_table(inputs[0][axis], step.shape[axis]); });
  }

  Operations operator()(const Resample& layer) const {
    return weighted_sums([&](int axis) {
      return make_resample_table(layer.options, DType::float32, axis, inputs[0][axis], step.shape[axis]);
    });
  }

  // An input has no kernel, and the rest are fused away.
  template <class Other>
  Operations operator()(const Other& /*layer*/) const {
    return {};
  }

  Operations weighted_sums(const std::function<ResampleTable(int axis)>& table_of) const {
    const auto sum_with = [&](const Shape& target, const pool::ImageReads& reads) {
      const auto sum = pool::kernels(cpu::active_isa()).weighted_sum;
      return by_strips(name_of(step.layer), target, [=](const Strip& strip) { sum(strip.gathering(reads)); });
    };
    const pool::ImageReads backward{pool::Reads::backward(table_of(2), inputs[0][2]),
                                    pool::Reads::backward(table_of(3), inputs[0][3])};
    return {sum_with(step.shape, backward.transposed(step.shape)), {sum_with(inputs[0], backward)}};
  }

  const Step& step;
  const std::vector<Shape>& inputs;
  const OperationOptions& options;
  Checker check{"Network.prepare"};
};

}  // namespace

Operations make_operations(const Step& step, const std::vector<Shape>& input_shapes,
                           const OperationOptions& options) {
  return std::visit(Lowering{step, input_shapes, options}, step.layer);
}

Operation make_copy(const Shape& shape) { return gather_channels("copy", shape, 0, {}); }

}  // namespace retrograd::network
