// Tells Highway which instruction sets to compile, so it comes before any of Highway's headers. A kernel
// file:
//
//   #include "cpu/targets.h"
//   #define HWY_TARGET_INCLUDE "cpu/relu/kernels.cpp"
//   #include <hwy/foreach_target.h>  // includes this file again, once per instruction set
//   #include "cpu/simd-inl.h"
//   ... kernels, in namespace retrograd::cpu::HWY_NAMESPACE ...
//   #if HWY_ONCE
//   const Kernels& kernels(Isa isa) { return RETROGRAD_FOR_ISA(isa, kernel_table)(); }
//   #endif
//
// Highway's own dispatch is not used, so none of its compiled code is linked.
#pragma once

#include "cpu/isa.h"

// Other targets would add only build time. SVE's vectors cannot form arrays.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))
// No kernel uses these, and some virtual machines hide them.
#define HWY_DISABLE_PCLMUL_AES
// Kernels need vectors of at least four lanes, also where Highway has no instructions for them.
#define HWY_BROKEN_EMU128 0

#include <hwy/detect_targets.h>

namespace retrograd::cpu {

template <class Function>
Function* function_for(Isa isa, Function* baseline, decltype(baseline) avx2, decltype(baseline) avx512) {
  if (isa == Isa::avx512 && avx512 != nullptr) return avx512;
  return isa != Isa::baseline && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace retrograd::cpu

// A pointer to `function` as compiled for `isa`.
#define RETROGRAD_FOR_ISA(isa, function)                                                         \
  ::retrograd::cpu::function_for(isa, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
                                 HWY_CHOOSE_AVX3(function))

// Arrays of vectors stay in registers only if every loop over them is unrolled, and every call inlined. With
// a sanitizer's checks in them, compilers take minutes over that.
#if defined(RETROGRAD_COMPILE_QUICKLY) || defined(__SANITIZE_ADDRESS__)
#include <hwy/base.h>
#undef HWY_INLINE
#define HWY_INLINE inline
#define RETROGRAD_UNROLL
#else
#define RETROGRAD_UNROLL _Pragma("GCC unroll 64")
#endif
