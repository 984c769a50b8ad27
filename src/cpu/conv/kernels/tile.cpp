// The register tile: a few pixels by a few vectors of target channels, summed over a list of segments. The
// direct, Winograd and scatter algorithms all spend their time here.
#include <utility>

#include "cpu/conv/kernels/kernels.h"
#include "cpu/targets.h"
#include "cpu/tiles/prefetch.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/tile.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::Product;

constexpr int kMostVectors = kRegisters == 32 ? 4 : 3;
constexpr int most_pixels(int vectors) { return static_cast<int>(conv::pixels_in_tile(vectors, kRegisters)); }

// Steps of depth in one turn of the loop: about four cache lines of the filter, for one that is requested.
constexpr Index unroll_for(int vectors) { return vectors * kLanes > 32 ? 1 : vectors * kLanes > 16 ? 2 : 4; }

// What the tiles of one product fetch while they multiply.
struct Ahead {
  // The filter behind this panel: a request for each turn of the loop, `stride` bytes after the last.
  std::uintptr_t filter;
  std::uintptr_t stride;
  Index until_step;  // Steps of depth until the lookahead's next turn.
};

template <int Pixels, int Vectors>
HWY_INLINE void multiply_add(const float* const (&sources)[Pixels], Index k, const float* filter,
                             V (&sums)[Pixels][Vectors]) {
  V weights[Vectors];
  RETROGRAD_UNROLL
  for (Index v = 0; v < Vectors; ++v) weights[v] = hn::Load(D(), filter + v * kLanes);
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    const V value = broadcast(sources[p][k]);
    RETROGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) add_product(value, weights[v], sums[p][v]);
  }
}

// `lanes`, if given, is how many the last vector has.
template <int Pixels, int Vectors, class... Lanes>
HWY_INLINE void store_tile(V (&sums)[Pixels][Vectors], float* base, const Index* offsets, bool accumulate,
                           Lanes... lanes) {
  constexpr Index kLast = Vectors - 1;
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    float* const to = base + offsets[p];
    if (accumulate) {
      RETROGRAD_UNROLL
      for (Index v = 0; v < kLast; ++v) sums[p][v] = hn::Add(sums[p][v], load(to + v * kLanes));
      sums[p][kLast] = hn::Add(sums[p][kLast], load(to + kLast * kLanes, lanes...));
    }
    RETROGRAD_UNROLL
    for (Index v = 0; v < kLast; ++v) store(sums[p][v], to + v * kLanes);
    store(sums[p][kLast], to + kLast * kLanes, lanes...);
  }
}

template <int Pixels, int Vectors>
HWY_INLINE void tile(const Product& product, Index first, Ahead& ahead) {
  constexpr Index kRow = Index{Vectors} * kLanes;
  constexpr Index kUnroll = unroll_for(Vectors);
  V sums[Pixels][Vectors];
  RETROGRAD_UNROLL
  for (int i = 0; i < Pixels * Vectors; ++i) sums[i / Vectors][i % Vectors] = zero();

  if constexpr (kRegisters == 16) {
    // Each pixel's sums are a lone cache line, which the hardware does not see coming.
    RETROGRAD_UNROLL
    for (int p = 0; p < Pixels; ++p) __builtin_prefetch(product.sums + product.sum_offsets[first + p]);
  }
  const float* filter = product.panel;
  const float* sources[Pixels];
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p)
    sources[p] = product.source + (product.source_offsets[first + p] + product.segments[0].source);
  Index origin = product.segments[0].source;  // Where they stand.
  const auto move_to = [&](Index place) HWY_ATTR {
    RETROGRAD_UNROLL
    for (int p = 0; p < Pixels; ++p) asm("" : "=r"(sources[p]) : "0"(sources[p] + (place - origin)));
    origin = place;
  };
  for (const conv::Segment& segment : product.segments) {
    Index depth = segment.depth;
    if constexpr (Vectors == 1) {
      // With a load for each multiplication, there is no time for a loop. Moving pointers spare the indexing.
      if (depth >= kLanes) move_to(segment.source);
      for (; depth >= kLanes; depth -= kLanes) {
        for (ahead.until_step -= kLanes; HWY_UNLIKELY(ahead.until_step < 0);)
          ahead.until_step += product.lookahead->step();
        if (product.source_lead != 0) {
          RETROGRAD_UNROLL
          for (int p = 0; p < Pixels; ++p) prefetch(sources[p], product.source_lead * conv::kFloatBytes);
        }
        RETROGRAD_UNROLL
        for (Index i = 0; i < kLanes; ++i, filter += kLanes) multiply_add(sources, i, filter, sums);
        move_to(origin + kLanes);
      }
    }
    Index k = segment.source + (segment.depth - depth) - origin;
    while (depth >= kUnroll) {
      while (ahead.until_step <= 0) ahead.until_step += product.lookahead->step();
      const Index stretch = std::min(ahead.until_step + kUnroll - 1, depth) & -kUnroll;
      ahead.until_step -= stretch;
      depth -= stretch;
      const float* const end = filter + stretch * kRow;
      do {
        conv::request_line(std::exchange(ahead.filter, ahead.filter + ahead.stride));
        RETROGRAD_UNROLL
        for (Index i = 0; i < kUnroll; ++i, ++k, filter += kRow) {
          multiply_add(sources, k, filter, sums);
        }
      } while (filter != end);
    }
    for (depth %= kUnroll; depth > 0; --depth, ++k, filter += kRow) multiply_add(sources, k, filter, sums);
  }

  const Index* const offsets = product.sum_offsets + first;
  if (HWY_LIKELY(product.unused_lanes == 0))
    return store_tile(sums, product.sums, offsets, product.accumulate);
  store_tile(sums, product.sums, offsets, product.accumulate, kLanes - product.unused_lanes);
}

template <int Pixels, int Vectors>
HWY_NOINLINE void tiles_from(Index first, const Product& shared, Ahead ahead) {
  const Product product = shared;  // Which no store can now change.
  // Two middling tiles are faster than a full one and a single pixel, which waits for its own sums.
  for (; product.pixels - first >= Pixels; first += Pixels) {
    if (Pixels > 4 && product.pixels - first == Pixels + 1) break;
    tile<Pixels, Vectors>(product, first, ahead);
  }
  if constexpr (Pixels > 1) {
    if (first < product.pixels) tiles_from<(Pixels > 4 ? 4 : Pixels - 1), Vectors>(first, shared, ahead);
  }
}

template <int Pixels, int Vectors>
HWY_NOINLINE void tile_across(const Product& product, Index first) {
  constexpr Index kRow = Index{Vectors} * kLanes;
  constexpr Index kUnroll = 4;
  const float* sources[Pixels];
  RETROGRAD_UNROLL
  for (int p = 0; p < Pixels; ++p)
    sources[p] = product.source + (product.source_offsets[first + p] + product.segments[0].source);
  const Index lead = product.lead;
  const Index depth = product.segments[0].depth;
  const Index* const offsets = product.sum_offsets + first;
  const float* filter = product.panel;
  auto ahead = reinterpret_cast<std::uintptr_t>(product.sums + offsets[0]) +
               static_cast<std::uintptr_t>(lead) * sizeof(float);
  for (float *to = product.sums, *const end = to + product.panels * kRow; to != end; to += kRow) {
    if (lead != 0) {
      RETROGRAD_UNROLL
      for (std::size_t i = 0; i < sizeof(V) * Pixels * Vectors; i += kCacheLine)
        conv::request_line(ahead + i);
      ahead += sizeof(V) * Pixels * Vectors;
    }
    product.lookahead->keep_pace(depth);
    V sums[Pixels][Vectors];
    RETROGRAD_UNROLL
    for (int i = 0; i < Pixels * Vectors; ++i) sums[i / Vectors][i % Vectors] = zero();
    Index k = 0;
    do {
      RETROGRAD_UNROLL
      for (Index i = 0; i < kUnroll; ++i, ++k, filter += kRow) multiply_add(sources, k, filter, sums);
    } while (k != depth);
    if (HWY_UNLIKELY(product.unused_lanes != 0 && to + kRow == end))
      return store_tile(sums, to, offsets, false, kLanes - product.unused_lanes);
    store_tile(sums, to, offsets, false);
  }
}

template <int Pixels, int Vectors>
void tiles_across(Index first, const Product& product) {
  for (; product.pixels - first >= Pixels; first += Pixels) tile_across<Pixels, Vectors>(product, first);
  if constexpr (Pixels > 1) tiles_across<Pixels / 2, Vectors>(first, product);
}

template <int Vectors = kMostVectors>
void multiply(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.vectors < Vectors) return multiply<Vectors - 1>(product);
  }
  if (product.panels > 1) return tiles_across<most_pixels(Vectors), Vectors>(0, product);
  constexpr Index kRowBytes = Vectors * sizeof(V);
  Ahead ahead{reinterpret_cast<std::uintptr_t>(product.panel), 0, 0};
  if (product.streams && product.pixels > 0) {
    for (const conv::Segment& segment : product.segments) ahead.filter += segment.depth * kRowBytes;
    ahead.stride = std::min(kRowBytes * unroll_for(Vectors) / ceil_div(product.pixels, most_pixels(Vectors)),
                            kCacheLine);
  }
  tiles_from<most_pixels(Vectors), Vectors>(0, product, ahead);
}

void add_runs(const float* from, Index from_step, float* to, Index to_step, Index count, Index length) {
  // Runs are taken far enough apart that no load overlaps a store in flight.
  const Index apart = count > 1 ? ceil_div(round_up(length, kLanes), to_step) : 1;
  const Index whole = length / kLanes * kLanes;
  const auto rest = hn::FirstN(D(), static_cast<std::size_t>(length - whole));
  for (Index start = 0; start < std::min(apart, count); ++start) {
    for (Index i = start; i < count; i += apart) {
      const float* const run = from + i * from_step;
      float* const sum = to + i * to_step;
      for (Index j = 0; j < whole; j += kLanes) store(hn::Add(load(sum + j), load(run + j)), sum + j);
      if (whole < length)
        store(hn::Add(load(sum + whole), hn::IfThenElseZero(rest, load(run + whole))), sum + whole);
    }
  }
}

void scale_rows(float* data, Index rows, Index vectors, const float* factors) {
  for (Index row = 0; row < rows; ++row) {
    const V factor = broadcast(factors[row]);
    for (Index v = 0; v < vectors; ++v, data += kLanes) store(hn::Mul(load(data), factor), data);
  }
}

void scale_channels(const conv::Patch& from, const conv::Patch& to, Index pixels,
                    std::span<const float> factors) {
  const Index whole = std::ssize(factors) / kLanes * kLanes;
  for (Index x = 0; x < pixels; ++x) {
    const float* const source = from.at(0, x).data;
    float* const target = to.at(0, x).data;
    const auto step = [&](Index c, auto... count) HWY_ATTR {
      store(hn::MulAdd(load(source + c, count...), load(&factors[c], count...), zero()), target + c,
            count...);
    };
    for (Index c = 0; c < whole; c += kLanes) step(c);
    if (whole < std::ssize(factors)) step(whole, std::ssize(factors) - whole);
  }
}

conv::TileKernels tile_table() {
  return {kLanes, kRegisters, multiply<>, add_runs, scale_rows, scale_channels};
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::TileKernels conv::tile_kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, tile_table)(); }

}  // namespace retrograd::cpu
#endif
