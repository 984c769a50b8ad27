#include "cpu/conv/covering.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "cpu/conv/kernels/rowwise.h"
#include "cpu/conv/tasks.h"

namespace retrograd::cpu::conv {

namespace {

// The layout in which each group's part of an image is one run of float32, if there is one.
std::optional<Layout> run_layout(const Layer& layer, const Tensor& tensor, Index channels) {
  const Index rows = layer.rows.target;
  const Index columns = layer.columns.target;
  // Strides in floats.
  const auto lies = [&](Index channel, Index column) {
    return tensor.dtype == DType::float32 && (channels == 1 || tensor.channel == channel * kFloatBytes) &&
           (columns == 1 || tensor.column == column * kFloatBytes) &&
           (rows == 1 || tensor.row == columns * column * kFloatBytes);
  };
  if (lies(rows * columns, 1)) return Layout::channels_first;
  return layer.groups == 1 && lies(1, layer.width) ? std::optional(Layout::channels_last) : std::nullopt;
}

// The filter as runs in the target's layout: the caller's own, or a copy in `memory`.
Tensor filter_as_runs(const Layer& layer, const Call& call, std::optional<Scratch>& memory) {
  const Tensor& given = call.filter->weights();
  const std::optional<Layout> layout = run_layout(layer, call.epilogue.target, layer.groups * layer.width);
  if (run_layout(layer, given, layer.width) == layout) return given;
  const Index rows = layer.rows.target;
  const Index columns = layer.columns.target;
  const Shape shape{layer.groups * layer.depth, layer.width, rows, columns};
  memory.emplace(element_count(shape) * kFloatBytes);
  call.team.run(shape[0], 0, [&](Index k, std::byte* /*scratch*/) {
    float* const to = memory->data<float>() + k * layer.width * layer.taps();
    if (layout == Layout::channels_last) {
      layer.kernels.load(given, {k, {0, rows}, {0, columns}, {0, layer.width}},
                         {to, columns * layer.width, layer.width});
    } else {
      layer.kernels.load(given.by_planes(), {k, {0, rows}, {0, layer.width}, {0, columns}},
                         {to, columns, layer.taps()});
    }
  });
  return Tensor(ConstView(memory->data<float>(), shape, *layout));
}

}  // namespace

bool covers_its_input(const Layer& layer) {
  const auto covers = [](const ConvAxis& axis) {
    return axis.output == 1 && axis.taps == axis.input && axis.pad_before == 0 &&
           (axis.dilation == 1 || axis.taps == 1);
  };
  return covers(layer.rows.forward) && covers(layer.columns.forward);
}

bool is_flat(const Layer& layer, const Call& call) {
  const std::optional<Layout> layout = run_layout(layer, call.epilogue.target, layer.groups * layer.width);
  if (!layout || !call.epilogue.is_plain() || !call.filter->scales().empty() ||
      layer.taps() * layer.width < layer.kernels.lanes)
    return false;
  // Converting the filter is worth it where the target is larger.
  return run_layout(layer, call.filter->weights(), layer.width) == layout || call.batch >= layer.depth;
}

void run_flat(const Layer& layer, const Call& call, Index chunk) {
  const Index lanes = layer.kernels.lanes;
  const Index floats = layer.taps() * layer.width;
  const Index vectors = floats / lanes;
  // A task's part of a chunk, and sums that are yet to be added to, stay in the second-level cache.
  const Index rows = layer.depth > chunk ? chunk + call.batch : chunk;
  const Index most = std::clamp<Index>(cache_floats() / 4 / rows / lanes, 24, 1024);
  const Index parts =
      std::min(round_up(ceil_div(vectors, most), ceil_div(call.team.size(), layer.groups)), vectors);
  std::optional<Scratch> copy;
  const Tensor weights = filter_as_runs(layer, call, copy);
  std::vector<Index> vector_offsets;
  std::vector<Index> row_offsets;
  for (Index v = 0; v < ceil_div(vectors, parts); ++v) vector_offsets.push_back(v * lanes);
  for (Index k = 0; k < chunk; ++k) row_offsets.push_back(k * weights.image / kFloatBytes);
  ScratchMap map;
  const auto sources = map.add<float>(layer.depth * call.batch);
  const auto last = map.add<float>(call.batch * lanes);
  const RowKernel kernel = row_kernel(layer.kernels.isa);

  map.run(call.team, layer.groups * parts, [&](Index task, std::byte* scratch) {
    const Index group = task / parts;
    const Range part = share(task % parts, parts, vectors);
    Tensor dy = call.source;
    dy.column = dy.image;
    layer.kernels.load(dy.by_planes(), {0, {0, 1}, layer.sources_of({group, group + 1}), {0, call.batch}},
                       {sources.in(scratch), 0, call.batch});
    const auto multiply = [&](Index first, Index count, float* sums, Index image_step) {
      for (Index k = 0; k < layer.depth; k += chunk) {
        kernel({.source = weights.floats_at(group * layer.depth + k, 0, 0, 0) + first,
                .source_offsets = vector_offsets.data(),
                .sums = sums,
                .sum_offsets = vector_offsets.data(),
                .vectors = count,
                .taps = std::span(row_offsets).first(std::min(chunk, layer.depth - k)),
                .filter = sources.in(scratch) + k * call.batch,
                .channels = call.batch,
                .sum_step = image_step,
                .accumulate = k > 0});
      }
    };
    float* const target = const_cast<float*>(call.epilogue.target.floats_at(0, 0, 0, 0)) + group * floats;
    const Index image_step = call.epilogue.target.image / kFloatBytes;
    multiply(part.begin * lanes, part.size(), target + part.begin * lanes, image_step);
    if (part.end < vectors || floats % lanes == 0) return;
    // A last, partial vector overlaps the one before.
    multiply(floats - lanes, 1, last.in(scratch), lanes);
    for (Index n = 0; n < call.batch; ++n)
      std::copy_n(last.in(scratch) + n * lanes, lanes, target + n * image_step + floats - lanes);
  });
}

void run_scaled_copies(const Layer& layer, const Call& call) {
  // A task's part of the filter stays in the cache while all images pass.
  constexpr Index kBlockFloats = 16384;
  const Index slab = even_piece(layer.groups, 1024, layer.kernels.lanes);
  const Index slabs = ceil_div(layer.groups, slab);
  const Blocks blocks(layer, 1, std::min(kBlockFloats / slab, ceil_div(layer.taps(), call.team.size())), 1);
  const Index floats = blocks.rows * blocks.columns * slab;
  ScratchMap map;
  const auto weights = map.add<float>(floats);
  const auto factors = map.add<float>(slab);
  const auto products = map.add<float>(floats + kSlack);
  const Tensor filter = call.filter->across_groups(0, 0, 0);
  const std::span<const float> scales = call.filter->scales();
  const bool in_place = call.epilogue.is_bypassed();

  map.run(call.team, blocks.size() * slabs, [&](Index task, std::byte* scratch) {
    const Block block = blocks[task / slabs];
    const Span channels = layer.sources_of(piece(task % slabs, slab, layer.groups));
    const Patch from{weights.in(scratch), block.columns.size() * slab, slab};
    layer.kernels.load(filter, block.box(0, channels), from);
    float* const factor = factors.in(scratch);
    for (Index n = 0; n < call.batch; ++n) {
      layer.kernels.load(call.source, {n, {0, 1}, {0, 1}, channels}, {factor, 0, 0});
      for (Index c = 0; !scales.empty() && c < channels.count; ++c) factor[c] *= scales[channels.first + c];
      const Box box = block.box(n, channels);
      const Patch to =
          in_place ? call.epilogue.target.patch(box) : Patch{products.in(scratch), from.row, slab};
      for (Index y = 0; y < box.rows.count; ++y)
        layer.kernels.scale_channels(from.at(y, 0), to.at(y, 0), box.columns.count,
                                     {factor, factor + channels.count});
      if (!in_place) layer.kernels.finish(call.epilogue, box, to);
    }
  });
}

}  // namespace retrograd::cpu::conv
