#include "cpu/conv/kernels/stencil.h"

#include "cpu/conv/lookahead.h"
#include "cpu/targets.h"

#define HWY_TARGET_INCLUDE "cpu/conv/kernels/stencil.cpp"
#include <hwy/foreach_target.h>

#include "cpu/conv/kernels/places-inl.h"

HWY_BEFORE_NAMESPACE();
namespace retrograd::cpu::HWY_NAMESPACE {
namespace {

using conv::kStencils;
using conv::Patches;
using conv::Stencil;

// How a vector of targets meets the channels of its groups.
enum class Mixing : std::uint8_t {
  none,      // Depthwise.
  turning,   // Several groups in a vector: the sums move from lane to lane.
  spreading  // One group in a vector: each source channel is broadcast.
};

template <std::size_t Which, Mixing Mix, int Sums>
HWY_INLINE void add_patch(const Patches& patches, Index offset, const float* filter, V (&sums)[Sums]) {
  constexpr Stencil kStencil = kStencils[Which];
  constexpr int kRows = kStencil.rows;
  constexpr int kColumns = kStencil.columns;
  constexpr int kWidth = kStencil.sources(kColumns);
  constexpr int kHeight = kStencil.sources(kRows);
  static_assert(kHeight * kWidth <= Patches::kMostSources && Sums <= Patches::kMostTargets);
  RETROGRAD_UNROLL
  for (int y = 0; y < kHeight; ++y) {
    V row[kWidth];
    RETROGRAD_UNROLL
    for (int x = 0; x < kWidth; ++x) {
      const auto* const source = reinterpret_cast<const float*>(patches.sources[y * kWidth + x] + offset);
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
HWY_INLINE void sum_patch(const Patches& patches, Index offset, const float*& filter, V (&sums)[Sums]) {
  RETROGRAD_UNROLL
  for (int i = 0; i < Sums; ++i) sums[i] = zero();
  for (Index left = Mix == Mixing::none ? 1 : patches.group;;) {
    add_patch<Which, Mix>(patches, offset, filter, sums);
    filter += Index{kStencils[Which].taps} * kStencils[Which].taps * kLanes;
    if (--left == 0) return;
    if constexpr (Mix == Mixing::turning) turn(patches.group, sums);
    if constexpr (Mix == Mixing::spreading) offset += conv::kFloatBytes;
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

template <int Pixels, class Byte>
HWY_INLINE void request_each(Byte* const* pixels, Index offset) {
  RETROGRAD_UNROLL
  for (int i = 0; i < Pixels; ++i)
    conv::request_line(address(pixels[i]) + static_cast<std::uintptr_t>(offset));
}

template <std::size_t Which, Mixing Mix, class T>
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
    for (Index first = 0; first < channels; first += kLanes) {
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
      if (Mix != Mixing::none && patches.fetches_next) {
        request_each<kRows * kColumns>(patches.targets.data(), to + patches.target_step + c * kElement);
        request_each<kStencil.sources(kRows) * kWidth>(patches.sources.data(),
                                                       from + patches.source_step + c * conv::kFloatBytes);
      }
      V sums[kRows * kColumns];
      sum_patch<Which, Mix>(patches, from + c * conv::kFloatBytes, filter, sums);
      RETROGRAD_UNROLL
      for (int j = 0; j < kRows * kColumns; ++j)
        store(sums[j], reinterpret_cast<T*>(patches.targets[j] + (to + c * kElement)));
    }
  }
}

template <std::size_t Which, Mixing Mix>
conv::StencilKernel kernel_of(DType dtype) {
  if (dtype == DType::float32) return run_patches<Which, Mix, float>;
  return dtype == DType::float16 ? run_patches<Which, Mix, Float16> : run_patches<Which, Mix, BFloat16>;
}

template <std::size_t Which = 0>
conv::StencilKernel find_kernel(std::size_t index, Index group, DType dtype) {
  if constexpr (Which + 1 < kStencils.size()) {
    if (index != Which) return find_kernel<Which + 1>(index, group, dtype);
  }
  if constexpr (kStencils[Which].serves(true, kRegisters)) {
    if (group == kLanes) return kernel_of<Which, Mixing::spreading>(dtype);
    if (group > 1) return kernel_of<Which, Mixing::turning>(dtype);
  }
  if constexpr (kStencils[Which].serves(false, kRegisters)) return kernel_of<Which, Mixing::none>(dtype);
  return nullptr;
}

conv::StencilKernel stencil_for(std::size_t index, Index group, DType dtype) {
  return find_kernel(index, group, dtype);
}

}  // namespace
}  // namespace retrograd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace retrograd::cpu {

conv::StencilKernel conv::stencil_kernel(Isa isa, std::size_t index, Index group, DType dtype) {
  return RETROGRAD_FOR_ISA(isa, stencil_for)(index, group, dtype);
}

}  // namespace retrograd::cpu
#endif
