#include "network/cpu/by_rows.h"

#include <algorithm>
#include <utility>

#include "core/parallel.h"
#include "cpu/conv/kernels/kernels.h"
#include "network/layer.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;

// The sums of a piece stay in the first-level cache.
constexpr Index kPieceFloats = 4096;
constexpr double kNanosecondsPerElement = 0.4;

}  // namespace

Kernel by_rows(const Binding& binding, std::function<void(const RowPiece&)> fill) {
  const conv::Kernels engine(cpu::active_isa());
  const Shape shape = binding.result();
  const Index pitch = round_up(shape[1], engine.lanes);
  const Index pixels = even_piece(shape[3], kPieceFloats / pitch);
  const Index elements =
      element_count(shape) + (binding.node.inputs.empty() ? 0 : element_count(binding.input()));
  const auto run = [=, fill = std::move(fill)](const Operands& operands) {
    conv::Epilogue epilogue = operands.epilogue;
    epilogue.set_bit_strides(shape[1], shape[2], shape[3], engine.lanes);
    const Team team(operands.executor,
                    kNanosecondsPerElement * static_cast<double>(operands.images * elements));
    const Index bytes = (pixels * pitch + conv::kSlack) * conv::kFloatBytes;
    team.run(operands.images * shape[2], bytes, [&](Index row, std::byte* scratch) {
      for (Index x = 0; x < shape[3]; x += pixels) {
        const conv::Span columns{x, std::min(pixels, shape[3] - x)};
        const RowPiece piece{operands,
                             {row / shape[2], {row % shape[2], 1}, columns, {0, shape[1]}},
                             {reinterpret_cast<float*>(scratch), columns.count * pitch, pitch}};
        fill(piece);
        engine.finish(epilogue, piece.box, piece.sums);
      }
    });
  };
  return {binding.node.layer->name(), run};
}

}  // namespace retrograd::network
