// A task takes a band of dx's rows in a few channels. It finds the winners of the windows that reach into
// them, and then gathers from dy.
#include "cpu/pool/max_pool.h"

#include <algorithm>

#include "core/parallel.h"
#include "cpu/conv/algorithms/tasks.h"
#include "cpu/pool/kernels.h"

namespace retrograd::cpu {
namespace {

// A band of x, with its dy and its winners, stays in the second-level cache.
constexpr Index kBandFloats = 32'768;
constexpr Index kMostChannels = 64;
constexpr double kNanosecondsPerElement = 1;

Range sources_of(const pool::Reads& reads, Range targets) {
  Range sources{kMaxElements, 0};
  for (Index target = targets.begin; target < targets.end; ++target) {
    if (reads[target].empty()) continue;
    sources = {std::min(sources.begin, reads[target].front().source),
               std::max(sources.end, reads[target].back().source + 1)};
  }
  return sources.size() > 0 ? sources : Range{};
}

struct BandRows {
  Range dx;
  Range dy;
  Range x;
};

}  // namespace

void max_pool_grad(const MaxPoolProblem& problem, Executor* executor) {
  const Shape& shape = problem.dx.shape();
  const Index width = shape[3];
  const Index pooled_width = problem.windows.columns.output;
  const conv::Kernels engine(active_isa());
  const pool::Kernels kernels = pool::kernels(engine.isa);
  const pool::ImageReads forward = pool::ImageReads::forward(problem.windows);
  const pool::ImageReads backward = forward.transposed(shape);

  const bool channels_last = conv::Tensor(problem.dx).is_channels_last();
  const Index pitch = even_piece(shape[1], channels_last ? kMostChannels : engine.lanes, engine.lanes);
  // Neighbouring bands both read the windows between them, so a band is several windows high.
  const Index window = problem.windows.rows.taps * problem.windows.rows.dilation;
  const Index height = even_piece(shape[2], std::max(kBandFloats / (width * pitch), 4 * window));
  std::vector<BandRows> bands;
  Index most_x = 0;
  Index most_dy = 0;
  for (Index i = 0; i < ceil_div(shape[2], height); ++i) {
    const Range dx = piece(i, height, shape[2]);
    const Range dy = sources_of(backward.rows, dx);
    bands.push_back({dx, dy, sources_of(forward.rows, dy)});
    most_x = std::max(most_x, bands.back().x.size());
    most_dy = std::max(most_dy, dy.size());
  }
  ScratchMap map;
  const auto values = map.add<float>(std::max(most_x * width, most_dy * pooled_width) * pitch);
  const auto taps = map.add<std::uint8_t>(most_dy * pooled_width * pitch);
  const auto line = map.add<float>(std::max(width, pooled_width) * pitch + conv::kSlack);

  const Index slices = ceil_div(shape[1], pitch);
  const conv::Epilogue epilogue{.target = conv::Tensor(problem.dx)};
  const Team team(executor, kNanosecondsPerElement * static_cast<double>(element_count(shape)));
  map.run(team, shape[0] * std::ssize(bands) * slices, [&](Index task, std::byte* scratch) {
    const Index image = task / slices / std::ssize(bands);
    const BandRows& band = bands[task / slices % std::ssize(bands)];
    const conv::Span channels{task % slices * pitch, piece(task % slices, pitch, shape[1]).size()};
    const auto load = [&](const ConstView& view, Range rows) {
      const Index columns = view.shape()[3];
      engine.load(conv::Tensor(view), {image, {rows.begin, rows.size()}, {0, columns}, channels},
                  {values.in(scratch), columns * pitch, pitch});
      return pool::Band<const float>{values.in(scratch), columns * pitch, pitch, rows.begin};
    };
    const pool::Band<std::uint8_t> winners{taps.in(scratch), pooled_width * pitch, pitch, band.dy.begin};
    float* const sums = line.in(scratch);

    const auto x = load(problem.x, band.x);
    for (Index y = band.dy.begin; y < band.dy.end; ++y) {
      kernels.maximum({x, forward, y, {0, pooled_width}, channels.count, sums, pitch}, winners);
    }
    const auto dy = load(problem.dy, band.dy);
    for (Index y = band.dx.begin; y < band.dx.end; ++y) {
      kernels.sum_winners({dy, backward, y, {0, width}, channels.count, sums, pitch}, winners);
      engine.finish(epilogue, {image, {y, 1}, {0, width}, channels}, {sums, width * pitch, pitch});
    }
  });
}

}  // namespace retrograd::cpu
