// As much of CUDA C++ as the kernels use, for the host's compiler. It includes no system header, so that a
// program compiles in a fraction of a second.
#pragma once

#include "entry.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One group runs at a time.
#define __shared__ static

// Aligned as on the GPU. The alignment sanitizer then traps where the GPU would.
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(8) ushort4 {
  unsigned short x, y, z, w;
};

static struct { unsigned x; } threadIdx, blockIdx;
static void (*pass_turn)();

inline void __syncthreads() {
  const unsigned thread = threadIdx.x;
  pass_turn();
  threadIdx.x = thread;
}

inline unsigned __umulhi(unsigned a, unsigned b) { return static_cast<unsigned long>(a) * b >> 32; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline bool isnan(float value) { return __builtin_isnan(value); }
inline bool isfinite(float value) { return __builtin_isfinite(value); }
inline float sqrt(float value) { return __builtin_sqrtf(value); }
inline float ldexp(float value, int exponent) { return __builtin_ldexpf(value, exponent); }

// The two lines of PTX convert between `bits` and `value`: "cvt.f32.f16" widens, and "cvt.rn.f16.f32"
// narrows.
#define asm(...) convert_half(#__VA_ARGS__[5] == 'f', value, bits)
inline void convert_half(bool widens, float& value, unsigned short& bits) {
  if (widens) {
    value = __builtin_bit_cast(_Float16, bits);
  } else {
    bits = __builtin_bit_cast(unsigned short, static_cast<_Float16>(value));
  }
}

// A constructor, since braces evaluate their arguments in order.
struct Call {
  template <class... Parameters>
  Call(void (*kernel)(Parameters...), Parameters... arguments) {
    kernel(arguments...);
  }
};

template <auto kernel, class... Parameters>
constexpr emulator::Entry entry_of(void (*)(Parameters...)) {
  const auto run = [](const emulator::Thread& thread, void* const* parameters) {
    blockIdx.x = thread.group;
    threadIdx.x = thread.number;
    pass_turn = thread.barrier;
    Call{kernel, *static_cast<Parameters*>(*parameters++)...};
  };
  return {run, {sizeof(Parameters)...}};
}

#define EXPORT(kernel) extern "C" const emulator::Entry kernel##_entry = entry_of<kernel>(kernel);
