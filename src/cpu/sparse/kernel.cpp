#include "cpu/sparse/kernel.h"

#include <bit>

#include "cpu/conv/lookahead.h"
#include "cpu/targets.h"
#define HWY_TARGET_INCLUDE "cpu/sparse/kernel.cpp"
#include <hwy/foreach_target.h>  // IWYU pragma: keep

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using sparse::kChunkDepth;
using sparse::Pixel;
using sparse::Product;

// Compares as integers, which leaves the multipliers free. A NaN counts, and so does -0.
HWY_INLINE std::uint64_t nonzeros(const float* values, Index count) {
  std::uint64_t zeros = count < kChunkDepth ? ~std::uint64_t{0} << count : 0;
  RETROGRAD_UNROLL
  for (int i = 0; i < kChunkDepth; i += kLanes) {
    if (i == count) break;
    std::uint64_t bits = 0;
    const auto is_zero = hn::Eq(hn::BitCast(Words(), load(values + i)), hn::Zero(Words()));
    hn::StoreMaskBits(Words(), is_zero, reinterpret_cast<std::uint8_t*>(&bits));
    zeros |= bits << i;
  }
  return ~zeros;
}

template <Index Floats>
HWY_INLINE void request(const float* first) {
  RETROGRAD_UNROLL
  for (Index byte = 0; byte < Floats * conv::kFloatBytes; byte += kCacheLine) {
    conv::request_line(reinterpret_cast<std::uintptr_t>(first) + byte);
  }
}

template <int Vectors>
HWY_INLINE void multiply_pixel(const Product& product, const Pixel& pixel, std::uint64_t rows) {
  V sums[Vectors];
  RETROGRAD_UNROLL
  for (V& sum : sums) sum = zero();
  const float* const source = product.source + pixel.source;
  for (; rows != 0; rows &= rows - 1) {
    const Index k = std::countr_zero(rows);
    const V value = broadcast(source[k]);
    const float* row = product.panel + k * Vectors * kLanes;
    asm("" : "+r"(row));  // Or each load would add the index again.
    RETROGRAD_UNROLL
    for (Index v = 0; v < Vectors; ++v) sums[v] = hn::MulAdd(value, hn::Load(D(), row + v * kLanes), sums[v]);
  }
  float* const to = product.sums + pixel.sums;
  if (product.accumulate) {
    RETROGRAD_UNROLL
    for (Index v = 0; v < Vectors; ++v) sums[v] = hn::Add(sums[v], load(to + v * kLanes));
  }
  RETROGRAD_UNROLL
  for (Index v = 0; v < Vectors; ++v) store(sums[v], to + v * kLanes);
}

template <int Vectors>
HWY_NOINLINE void multiply_pixels(const Product product) {
  constexpr Index kWidth = Index{Vectors} * kLanes;
  const Index panel_bytes = product.depth * kWidth * conv::kFloatBytes;
  const Index lines_per_pixel = ceil_div(panel_bytes / kCacheLine, std::ssize(product.pixels));
  auto next_panel = reinterpret_cast<std::uintptr_t>(product.panel) + panel_bytes;

  // A pixel's bits are found one pixel ahead, so that the loop over them never waits.
  const Pixel* pixel = product.pixels.data();
  std::uint64_t next = nonzeros(product.source + pixel->source, product.depth);
  for (const Pixel* const end = pixel + product.pixels.size(); pixel != end; ++pixel) {
    const std::uint64_t rows = next;
    next = nonzeros(product.source + pixel[1].source, product.depth);
    request<kChunkDepth>(product.source + pixel[sparse::kPixelsAhead].source);
    if (product.target != nullptr) request<kWidth>(product.target + pixel->target);
    for (Index i = 0; i < lines_per_pixel; ++i, next_panel += kCacheLine) conv::request_line(next_panel);
    multiply_pixel<Vectors>(product, *pixel, rows);
  }
}

template <int Vectors = sparse::kMostVectors>
void multiply_sparse(const Product& product) {
  if constexpr (Vectors > sparse::kLeastVectors) {
    if (product.vectors < Vectors) return multiply_sparse<Vectors - 1>(product);
  }
  if (!product.pixels.empty()) multiply_pixels<Vectors>(product);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

sparse::Multiply sparse::multiply_kernel(Isa isa) { return RETROGRAD_FOR_ISA(isa, multiply_sparse<>); }

}  // namespace retrograd::cpu
#endif
