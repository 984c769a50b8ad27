#include "network/cpu/elementwise.h"

#include <algorithm>

#include "cpu/conv/kernels/kernels.h"
#include "cpu/product/kernels.h"
#include "network/cpu/by_rows.h"

namespace retrograd::network {
namespace {

namespace conv = cpu::conv;
namespace product = cpu::product;

// Row `y` of a source with more than four axes, as an image in which all rows are that one.
ConstView row_of(const ConstView& source, Index y) {
  const int last = source.rank() - 1;
  const Strides& strides = source.strides();
  Shape rows = source.shape();
  rows[0] = rows[1] = rows[last] = 1;
  return {static_cast<const float*>(source.data()) + offset_of(y, rows, strides), as_image(source.shape()),
          Strides{strides[0], strides[1], 0, strides[last]}};
}

// Lays the sources side by side along the channels. They may have any layout.
Kernel side_by_side(const Affine& after, const Binding& binding) {
  const conv::Load load = conv::load_kernel(cpu::active_isa());
  const auto multiply = product::kernels(cpu::active_isa()).multiply;
  const std::vector<float> scale(after.scale.begin(), after.scale.end());
  Kernel kernel = by_rows(binding, [=](const RowPiece& piece) {
    const conv::Patch& sums = piece.sums;
    conv::Box box = piece.box;
    Index channel = 0;
    for (const ConstView& source : piece.operands.sources) {
      box.channels = {0, source.shape()[1]};
      load(conv::Tensor(source.rank() > 4 ? row_of(source, box.rows.first) : source), box,
           sums.at(0, 0, channel));
      channel += box.channels.count;
    }
    if (scale.empty()) return;
    multiply({sums.data, sums.column}, {scale.data(), 0}, box.columns.count, channel, sums.data, sums.column);
  });
  kernel.bias.assign(after.shift.begin(), after.shift.end());
  return kernel;
}

// A source of one pixel per image is broadcast.
product::Factor factor(const RowPiece& piece, std::size_t i) {
  const Shape& shape = piece.operands.sources[i].shape();
  const conv::Tensor source = piece.source(i);
  const conv::Box& box = piece.box;
  if (shape[2] * shape[3] == 1) return {source.floats_at(box.image, 0, 0, 0), 0};
  return {source.floats_at(box.image, box.rows.first, box.columns.first, 0),
          source.column / conv::kFloatBytes};
}

}  // namespace

Kernel kernel_of(const Copy& layer, const Binding& binding) { return side_by_side(layer.after, binding); }

Kernel kernel_of(const Concatenate& layer, const Binding& binding) {
  return side_by_side(layer.after, binding);
}

Kernel kernel_of(const Zeros& /*layer*/, const Binding& binding) {
  return by_rows(binding, [](const RowPiece& piece) { std::fill_n(piece.sums.data, piece.sums.row, 0); });
}

Kernel kernel_of(const Multiply& /*layer*/, const Binding& binding) {
  return by_rows(binding, [multiply = product::kernels(cpu::active_isa()).multiply](const RowPiece& piece) {
    multiply(factor(piece, 0), factor(piece, 1), piece.box.columns.count, piece.box.channels.count,
             piece.sums.data, piece.sums.column);
  });
}

Kernel kernel_of(const MultiplyAndSum& /*layer*/, const Binding& binding) {
  const Index pixels = binding.input()[2] * binding.input()[3];
  return by_rows(binding, [pixels, dot = product::kernels(cpu::active_isa()).dot](const RowPiece& piece) {
    dot(factor(piece, 0), factor(piece, 1), pixels, piece.box.channels.count, piece.sums.data);
  });
}

}  // namespace retrograd::network
