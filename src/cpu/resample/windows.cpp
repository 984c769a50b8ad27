#include "cpu/resample/windows.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>

namespace retrograd::cpu {
namespace {

constexpr int kMostLanes = 16;
constexpr Index kDone = std::numeric_limits<Index>::max();

// The taps that one lane still needs.
struct Lane {
  Index source;
  Index count;
  const float* weights;
};

Index next_source(std::span<const Lane> lanes) {
  Index least = kDone;
  for (const Lane& lane : lanes) least = std::min(least, lane.count > 0 ? lane.source : kDone);
  return least;
}

void add_window(Index offset, std::span<Lane> lanes, Index channels, Windows& table) {
  const Index width = std::ssize(lanes);
  const Index start = std::ssize(table.weights);
  Index steps = 0;
  for (Index number = 0; number < width; ++number) {
    Lane& lane = lanes[number];
    for (Index step = 0; lane.count > 0 && lane.source < offset + 2 * width; ++step) {
      if (step == steps) {
        table.lanes.resize(start + ++steps * width);
        table.weights.resize(table.lanes.size());
      }
      table.lanes[start + step * width + number] = static_cast<std::int32_t>(lane.source - offset);
      table.weights[start + step * width + number] = *lane.weights;
      lane = {lane.source + channels, lane.count - 1, lane.weights + 1};
    }
  }
  table.windows.push_back({static_cast<std::int32_t>(offset), static_cast<std::int32_t>(steps)});
  ++table.counts.back();
}

}  // namespace

Windows make_windows(const Taps& taps, Range inputs, Index first_output, Index channels, int lanes) {
  Windows table;
  // Enough for a short line, whose call would otherwise go mostly on growing these.
  constexpr std::size_t kReserved = 16;
  table.counts.reserve(kReserved);
  table.windows.reserve(kReserved);
  table.lanes.reserve(kReserved * kMostLanes);
  table.weights.reserve(kReserved * kMostLanes);

  std::array<Lane, kMostLanes> storage{};
  const std::span<Lane> vector(storage.data(), static_cast<std::size_t>(lanes));
  Index channel = 0;
  for (Index input = inputs.begin; input < inputs.end;) {
    for (Lane& lane : vector) {
      const TapRun run = input < inputs.end ? taps.of(input) : TapRun{};
      lane = {(run.first - first_output) * channels + channel, run.count, run.weights};
      if (++channel == channels) {
        channel = 0;
        ++input;
      }
    }
    table.counts.push_back(0);
    for (Index offset = next_source(vector); offset != kDone; offset = next_source(vector)) {
      add_window(offset, vector, channels, table);
    }
  }
  return table;
}

}  // namespace retrograd::cpu
