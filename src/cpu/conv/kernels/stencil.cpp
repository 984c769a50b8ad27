#include "cpu/conv/kernels/stencil.h"

#include "cpu/conv/lookahead.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/stencil.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::kStencils;
using conv::Patches;
using conv::Stencil;

template <std::size_t Which, int Rows, int Columns>
HWY_INLINE void sum_patch(const Patches& patches, Index offset, const float* filter,
                          V (&sums)[Rows][Columns]) {
  constexpr Stencil kStencil = kStencils[Which];
  constexpr int kWidth = kStencil.sources(Columns);
  constexpr int kHeight = kStencil.sources(Rows);
  static_assert(kHeight * kWidth <= Patches::kMostSources && Rows * Columns <= Patches::kMostTargets);
  RETROGRAD_UNROLL
  for (int i = 0; i < Rows * Columns; ++i) sums[i / Columns][i % Columns] = zero();
  RETROGRAD_UNROLL
  for (int y = 0; y < kHeight; ++y) {
    V row[kWidth];
    RETROGRAD_UNROLL
    for (int x = 0; x < kWidth; ++x)
      row[x] = load(reinterpret_cast<const float*>(patches.sources[y * kWidth + x] + offset));
    RETROGRAD_UNROLL
    for (int i = 0; i < Rows * kStencil.taps; ++i) {
      const int u = i / kStencil.taps;
      const int a = kStencil.tap(y, u);
      const int b = i % kStencil.taps;
      if (a < 0) continue;
      if constexpr (kRegisters == 16)
        asm("" : "+r"(filter));  // Or a weight would wait in a register for its second use.
      const V weight = hn::Load(D(), filter + Index{a * kStencil.taps + b} * kLanes);
      RETROGRAD_UNROLL
      for (int j = 0; j < kWidth * Columns; ++j) {
        if (kStencil.tap(j / Columns, j % Columns) == b)
          add_product(row[j / Columns], weight, sums[u][j % Columns]);
      }
    }
  }
}

// Asks for as much of `Rows` rows as one vector of `Columns` pixels covers, in the order of memory.
template <int Rows, int Columns, class T, class Byte>
HWY_INLINE void request(Byte* const* rows, int row_step, Index offset) {
  RETROGRAD_UNROLL
  for (int y = 0; y < Rows; ++y) {
    const auto first =
        reinterpret_cast<std::uintptr_t>(rows[y * row_step]) + static_cast<std::uintptr_t>(offset);
    RETROGRAD_UNROLL
    for (std::size_t i = 0; i < sizeof(T) * Columns * kLanes; i += kCacheLine) conv::request_line(first + i);
  }
}

template <std::size_t Which, class T>
void run_patches(const Patches& patches) {
  constexpr Stencil kStencil = kStencils[Which];
  constexpr int kRows = kStencil.rows;
  constexpr int kColumns = kStencil.columns;
  constexpr int kWidth = kStencil.sources(kColumns);
  constexpr int kNewRows = kStencil.advance(kRows);
  constexpr int kNewColumns = kStencil.advance(kColumns);
  constexpr Index kElement = sizeof(T);
  const Index channels = patches.channels;
  for (Index i = 0; i < patches.count; ++i) {
    const float* filter = patches.filter;
    for (Index first = 0; first < channels;
         first += kLanes, filter += Index{kStencil.taps} * kStencil.taps * kLanes) {
      const Index c = std::min(first, channels - kLanes);
      const Index from = i * patches.source_step;
      const Index to = i * patches.target_step;
      if (patches.source_lead != 0) {
        constexpr int kFirstNew = (kStencil.sources(kRows) - kNewRows + 1) * kWidth - kNewColumns;
        request<kNewRows, kNewColumns, float>(
            &patches.sources[kFirstNew], kWidth,
            from + c * kNewColumns * conv::kFloatBytes + patches.source_lead);
      }
      if (patches.target_lead != 0) {
        request<kRows, kColumns, T>(patches.targets.data(), kColumns,
                                    to + c * kColumns * kElement + patches.target_lead);
      }
      V sums[kRows][kColumns];
      sum_patch<Which>(patches, from + c * conv::kFloatBytes, filter, sums);
      RETROGRAD_UNROLL
      for (int j = 0; j < kRows * kColumns; ++j) {
        store(sums[j / kColumns][j % kColumns],
              reinterpret_cast<T*>(patches.targets[j] + (to + c * kElement)));
      }
    }
  }
}

template <std::size_t Which = 0>
conv::StencilKernel find_kernel(std::size_t index, DType dtype) {
  if constexpr (Which + 1 < kStencils.size()) {
    if (index != Which) return find_kernel<Which + 1>(index, dtype);
  }
  if (dtype == DType::float32) return run_patches<Which, float>;
  return dtype == DType::float16 ? run_patches<Which, Float16> : run_patches<Which, BFloat16>;
}

conv::StencilKernel stencil_for(std::size_t index, DType dtype) { return find_kernel(index, dtype); }

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::StencilKernel conv::stencil_kernel(Isa isa, std::size_t index, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, stencil_for)(index, dtype);
}

}  // namespace retrograd::cpu
#endif
