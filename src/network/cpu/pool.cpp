#include "network/cpu/pool.h"

#include "cpu/pool/kernels.h"
#include "network/cpu/by_rows.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;
namespace pool = cpu::pool;

static_assert(MaxPool::kMostTaps <= pool::kMostTaps);

pool::Gathering gathering(const RowPiece& piece, const pool::ImageReads& reads) {
  const conv::Tensor from = piece.source(0);
  const conv::Box& box = piece.box;
  return {{from.floats_at(box.image, 0, 0, 0), from.row / conv::kFloatBytes, from.column / conv::kFloatBytes},
          reads,
          box.rows.first,
          {box.columns.first, box.columns.first + box.columns.count},
          box.channels.count,
          piece.sums.data,
          piece.sums.column};
}

pool::Band<std::uint8_t> winners(const RowPiece& piece, const Shape& pooled) {
  const Index row = pooled[3] * piece.sums.column;
  auto* const all = reinterpret_cast<std::uint8_t*>(piece.operands.record);
  return {all + piece.box.image * pooled[2] * row, row, piece.sums.column};
}

pool::ImageReads windows(const MaxPool& layer, const Shape& x) {
  return pool::ImageReads::forward(validate_max_windows(Checker(MaxPool::name()), x, layer.options));
}

}  // namespace

Kernel kernel_of(const MaxPool& layer, const Binding& binding) {
  const auto maximum = pool::kernels(cpu::active_isa()).maximum;
  return by_rows(binding,
                 [=, reads = windows(layer, binding.input()), y = binding.result()](const RowPiece& piece) {
                   maximum(gathering(piece, reads), winners(piece, y));
                 });
}

Kernel kernel_of(const Transposed<MaxPool>& gradient, const Binding& binding) {
  const auto sum = pool::kernels(cpu::active_isa()).sum_winners;
  const pool::ImageReads reads = windows(gradient.layer, binding.result()).transposed(binding.result());
  return by_rows(binding, [=, y = binding.input()](const RowPiece& piece) {
    sum(gathering(piece, reads), winners(piece, y));
  });
}

Kernel weighted_sum(const ResampleTable& rows, const ResampleTable& columns, Direction direction,
                    const Binding& binding) {
  const auto sum = pool::kernels(cpu::active_isa()).weighted_sum;
  const Shape x = direction == kForward ? binding.input() : binding.result();
  pool::ImageReads reads{pool::Reads::backward(rows, x[2]), pool::Reads::backward(columns, x[3])};
  if (direction == kForward) reads = reads.transposed(binding.result());
  return by_rows(binding, [=](const RowPiece& piece) { sum(gathering(piece, reads)); });
}

}  // namespace retrograd::network
