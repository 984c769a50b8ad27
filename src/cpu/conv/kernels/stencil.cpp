#include "cpu/conv/kernels/stencil.h"

#include "cpu/conv/tensor.h"
#include "cpu/prefetcher.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/stencil.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/places-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::kStencils;
using conv::Stencil;
using conv::StencilTiles;

// How a vector of targets meets the channels of its groups.
enum class Mixing : std::uint8_t {
  none,      // Depthwise.
  turning,   // Several groups in a vector: the sums move from lane to lane.
  spreading  // One group in a vector: each source channel is broadcast.
};

template <std::size_t Which, Mixing Mix, int Sums>
HWY_INLINE void add_tile(const StencilTiles& tiles, Index offset, const float* filter, V (&sums)[Sums]) {
  constexpr Stencil kStencil = kStencils[Which];
  constexpr int kRows = kStencil.rows;
  constexpr int kColumns = kStencil.columns;
  constexpr int kWidth = kStencil.sources(kColumns);
  constexpr int kHeight = kStencil.sources(kRows);
  static_assert(kHeight * kWidth <= StencilTiles::kMostSources && Sums <= StencilTiles::kMostTargets);
  RETROGRAD_UNROLL
  for (int y = 0; y < kHeight; ++y) {
    V row[kWidth];
    RETROGRAD_UNROLL
    for (int x = 0; x < kWidth; ++x) {
      const auto* const source = reinterpret_cast<const float*>(tiles.sources[y * kWidth + x] + offset);
      row[x] = Mix == Mixing::spreading ? broadcast(*source) : load(source);
    }
    RETROGRAD_UNROLL
    for (int i = 0; i < kRows * kStencil.taps; ++i) {
      const int u = i / kStencil.taps;
      const int a = kStencil.tap(y, u);
      const int b = i % kStencil.taps;
      if (a < 0) continue;
      if constexpr (kRegisters == 16)
        asm("" : "+r"(filter));  // Or a weight would wait in a register for its second use.
      const V weight = hn::Load(D(), filter + Index{a * kStencil.taps + b} * kLanes);
      RETROGRAD_UNROLL
      for (int j = 0; j < kWidth * kColumns; ++j) {
        if (kStencil.tap(j / kColumns, j % kColumns) == b)
          add_product(row[j / kColumns], weight, sums[u * kColumns + j % kColumns]);
      }
    }
  }
}

template <std::size_t Which, Mixing Mix, int Sums>
HWY_INLINE void sum_tile(const StencilTiles& tiles, Index offset, const float*& filter, V (&sums)[Sums]) {
  RETROGRAD_UNROLL
  for (int i = 0; i < Sums; ++i) sums[i] = zero();
  for (Index left = Mix == Mixing::none ? 1 : tiles.group_channels;;) {
    add_tile<Which, Mix>(tiles, offset, filter, sums);
    filter += Index{kStencils[Which].taps} * kStencils[Which].taps * kLanes;
    if (--left == 0) return;
    if constexpr (Mix == Mixing::turning) turn(tiles.group_channels, sums);
    if constexpr (Mix == Mixing::spreading) offset += conv::kFloatBytes;
  }
}

// Asks for as much of `Rows` rows as one vector of `Columns` pixels covers, in the order of memory.
template <int Rows, int Columns, class T, class Byte>
HWY_INLINE void prefetch_lines(Byte* const* rows, int row_step, Index offset) {
  RETROGRAD_UNROLL
  for (int y = 0; y < Rows; ++y) {
    const auto first =
        reinterpret_cast<std::uintptr_t>(rows[y * row_step]) + static_cast<std::uintptr_t>(offset);
    RETROGRAD_UNROLL
    for (std::size_t i = 0; i < sizeof(T) * Columns * kLanes; i += kCacheLine) prefetch_to_level2(first + i);
  }
}

template <int Pixels, class Byte>
HWY_INLINE void prefetch_each(Byte* const* pixels, Index offset) {
  RETROGRAD_UNROLL
  for (int i = 0; i < Pixels; ++i)
    prefetch_to_level2(address(pixels[i]) + static_cast<std::uintptr_t>(offset));
}

template <std::size_t Which, Mixing Mix, class T>
void run_tiles(const StencilTiles& tiles) {
  constexpr Stencil kStencil = kStencils[Which];
  constexpr int kRows = kStencil.rows;
  constexpr int kColumns = kStencil.columns;
  constexpr int kWidth = kStencil.sources(kColumns);
  constexpr int kNewRows = kStencil.advance(kRows);
  constexpr int kNewColumns = kStencil.advance(kColumns);
  constexpr Index kElement = sizeof(T);
  const Index channels = tiles.channels;
  for (Index i = 0; i < tiles.count; ++i) {
    const float* filter = tiles.filter;
    for (Index first = 0; first < channels; first += kLanes) {
      const Index c = std::min(first, channels - kLanes);
      const Index from = i * tiles.source_step;
      const Index to = i * tiles.target_step;
      if (tiles.source_prefetch_bytes != 0) {
        constexpr int kFirstNew = (kStencil.sources(kRows) - kNewRows + 1) * kWidth - kNewColumns;
        prefetch_lines<kNewRows, kNewColumns, float>(
            &tiles.sources[kFirstNew], kWidth,
            from + c * kNewColumns * conv::kFloatBytes + tiles.source_prefetch_bytes);
      }
      if (tiles.target_prefetch_bytes != 0) {
        prefetch_lines<kRows, kColumns, T>(tiles.targets.data(), kColumns,
                                           to + c * kColumns * kElement + tiles.target_prefetch_bytes);
      }
      if (Mix != Mixing::none && tiles.prefetches_next) {
        prefetch_each<kRows * kColumns>(tiles.targets.data(), to + tiles.target_step + c * kElement);
        prefetch_each<kStencil.sources(kRows) * kWidth>(tiles.sources.data(),
                                                        from + tiles.source_step + c * conv::kFloatBytes);
      }
      V sums[kRows * kColumns];
      sum_tile<Which, Mix>(tiles, from + c * conv::kFloatBytes, filter, sums);
      RETROGRAD_UNROLL
      for (int j = 0; j < kRows * kColumns; ++j)
        store(sums[j], reinterpret_cast<T*>(tiles.targets[j] + (to + c * kElement)));
    }
  }
}

template <std::size_t Which, Mixing Mix>
conv::StencilKernel kernel_of(DType dtype) {
  if (dtype == DType::float32) return run_tiles<Which, Mix, float>;
  return dtype == DType::float16 ? run_tiles<Which, Mix, Float16> : run_tiles<Which, Mix, BFloat16>;
}

template <std::size_t Which = 0>
conv::StencilKernel find_kernel(std::size_t index, Index group_channels, DType dtype) {
  if constexpr (Which + 1 < kStencils.size()) {
    if (index != Which) return find_kernel<Which + 1>(index, group_channels, dtype);
  }
  if constexpr (kStencils[Which].serves(true, kRegisters)) {
    if (group_channels == kLanes) return kernel_of<Which, Mixing::spreading>(dtype);
    if (group_channels > 1) return kernel_of<Which, Mixing::turning>(dtype);
  }
  if constexpr (kStencils[Which].serves(false, kRegisters)) return kernel_of<Which, Mixing::none>(dtype);
  return nullptr;
}

conv::StencilKernel stencil_for(std::size_t index, Index group_channels, DType dtype) {
  return find_kernel(index, group_channels, dtype);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::StencilKernel conv::stencil_kernel(Isa isa, std::size_t index, Index group_channels, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, stencil_for)(index, group_channels, dtype);
}

}  // namespace retrograd::cpu
#endif
