// A shortcut of the unpacked algorithm, for a filter that covers its input exactly. Each image is then one
// window, so the products can go straight to the target.
#include <algorithm>
#include <optional>

#include "cpu/conv/algorithms/algorithm.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/conv/algorithms/unpacked.h"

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
  return layer.groups == 1 && lies(1, layer.target_channels) ? std::optional(Layout::channels_last)
                                                             : std::nullopt;
}

// The filter as runs in the target's layout: the caller's own, or a copy in `memory`.
Tensor filter_as_runs(const Layer& layer, const Call& call, std::optional<Scratch>& memory) {
  const Tensor& given = call.filter->weights();
  const std::optional<Layout> layout =
      run_layout(layer, call.epilogue.target, layer.groups * layer.target_channels);
  if (run_layout(layer, given, layer.target_channels) == layout) return given;
  const Index rows = layer.rows.target;
  const Index columns = layer.columns.target;
  const Shape shape{layer.groups * layer.source_channels, layer.target_channels, rows, columns};
  memory.emplace(element_count(shape) * kFloatBytes);
  call.team.run(shape[0], 0, [&](Index k, std::byte* /*scratch*/) {
    float* const to = memory->data<float>() + k * layer.target_channels * layer.taps();
    if (layout == Layout::channels_last) {
      layer.kernels.load(given, {k, {0, rows}, {0, columns}, {0, layer.target_channels}},
                         {to, columns * layer.target_channels, layer.target_channels});
    } else {
      layer.kernels.load(given.by_planes(), {k, {0, rows}, {0, layer.target_channels}, {0, columns}},
                         {to, columns, layer.taps()});
    }
  });
  return Tensor(ConstView(memory->data<float>(), shape, *layout));
}

// Whether each image of the target is a run of float32, which the filter's rows can be added to as they are.
bool is_flat(const Layer& layer, const Call& call) {
  const std::optional<Layout> layout =
      run_layout(layer, call.epilogue.target, layer.groups * layer.target_channels);
  if (!layout || !call.epilogue.is_plain() || !call.filter->scales().empty() ||
      layer.taps() * layer.target_channels < layer.kernels.lanes)
    return false;
  // Converting the filter is worth it where the target is larger.
  return run_layout(layer, call.filter->weights(), layer.target_channels) == layout ||
         call.batch >= layer.source_channels;
}

void run_flat(const Layer& layer, const Call& call) {
  const Index chunk = unpacked_chunk(layer);
  const Index lanes = layer.kernels.lanes;
  const Index floats = layer.taps() * layer.target_channels;
  const Index vectors = floats / lanes;
  // A task's part of a chunk, and sums that are yet to be added to, stay in the second-level cache.
  const Index rows = layer.source_channels > chunk ? chunk + call.batch : chunk;
  const Index most = std::clamp<Index>(layer.caches.operand_floats() / rows / lanes, 24, 1024);
  const Index parts =
      std::min(round_up(ceil_div(vectors, most), ceil_div(call.team.size(), layer.groups)), vectors);
  std::optional<Scratch> copy;
  const Tensor weights = filter_as_runs(layer, call, copy);
  const UnpackedProduct product(layer, call.batch, weights.image / kFloatBytes, layer.source_channels,
                                ceil_div(vectors, parts));
  ScratchMap map;
  const auto sources = map.add<float>(layer.source_channels * call.batch);
  const auto last = map.add<float>(call.batch * lanes);

  map.run(call.team, layer.groups * parts, [&](Index task, std::byte* scratch) {
    const Index group = task / parts;
    const Range part = share(task % parts, parts, vectors);
    Tensor dy = call.source;
    dy.column = dy.image;
    layer.kernels.load(dy.by_planes(), {0, {0, 1}, layer.sources_of({group, group + 1}), {0, call.batch}},
                       {sources.in(scratch), 0, call.batch});
    const auto multiply = [&](Index first, Index count, float* sums, Index image_step) {
      product.run(weights.floats_at(group * layer.source_channels, 0, 0, 0) + first, sources.in(scratch),
                  sums, image_step, {{0, count}, product.all_chunks()});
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

// For a depthwise layer: each image is the filter, scaled channel by channel.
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

}  // namespace

bool suits_covering(const Layer& layer, const Call& call) {
  return is_one_product_each(layer) || (covers_its_input(layer) && is_flat(layer, call));
}

void run_covering(const Layer& layer, const Call& call) {
  is_flat(layer, call) ? run_flat(layer, call) : run_scaled_copies(layer, call);
}

}  // namespace retrograd::cpu::conv
