// The few words in which OpenCL C 1.2 and CUDA differ. Every other kernel file is written in these, and
// builds unchanged as either. The host defines THREADS, DTYPE, WIDE and BOUNDS.

#ifdef __OPENCL_VERSION__

#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD_ID ((int)get_local_id(0))
#define GROUP_ID ((Index)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)

// A cl_mem has no address to add to, so a buffer arrives with an offset, which the kernel applies first.
#define BUFFER(type, name) GLOBAL type *name, const Int64 name##_offset
#define APPLY_OFFSET(name) name += name##_offset

// vload4 and vstore4 ask only for the alignment of one element.
#define IS_VECTOR_ALIGNED(pointer) true
#define READ_VECTOR(type, pointer) vload4(0, pointer)
#define READ_WORDS(pointer) as_uint2(vload4(0, pointer))
#define WRITE_VECTOR(type, pointer, value) vstore4(value, 0, pointer)
#define VECTOR(type, x, y, z, w) ((type)(x, y, z, w))

typedef long Int64;

FUNCTION unsigned multiply_high(unsigned a, unsigned b) { return mul_hi(a, b); }
FUNCTION float float_of_bits(unsigned bits) { return as_float(bits); }
FUNCTION unsigned bits_of_float(float value) { return as_uint(value); }

// Every device can convert half, even one that cannot compute in it.
FUNCTION float4 widen_halves(ushort4 bits) { return vload_half4(0, (const half*)&bits); }
FUNCTION ushort4 narrow_halves(float4 value) {
  ushort4 bits;
  vstore_half4_rte(value, 0, (half*)&bits);
  return bits;
}

#else

#define KERNEL extern "C" __global__ void __launch_bounds__(BOUNDS)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD_ID ((int)threadIdx.x)
#define GROUP_ID ((Index)blockIdx.x)
#define BARRIER() __syncthreads()

#define BUFFER(type, name) type* name
#define APPLY_OFFSET(name)

#define IS_VECTOR_ALIGNED(pointer) ((unsigned long long)(pointer) % (4 * sizeof(*(pointer))) == 0)
#define READ_VECTOR(type, pointer) (*(const type*)(pointer))
#define READ_WORDS(pointer) READ_VECTOR(uint2, pointer)
#define WRITE_VECTOR(type, pointer, value) (*(type*)(pointer) = (value))
#define VECTOR(type, x, y, z, w) (type{x, y, z, w})

typedef long long Int64;

FUNCTION unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }
FUNCTION float float_of_bits(unsigned bits) { return __uint_as_float(bits); }
FUNCTION unsigned bits_of_float(float value) { return __float_as_uint(value); }

// In PTX, since NVRTC comes without cuda_fp16.h.
FUNCTION float widen_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}
FUNCTION unsigned short narrow_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
FUNCTION float4 widen_halves(ushort4 a) {
  return {widen_half(a.x), widen_half(a.y), widen_half(a.z), widen_half(a.w)};
}
FUNCTION ushort4 narrow_halves(float4 a) {
  return {narrow_half(a.x), narrow_half(a.y), narrow_half(a.z), narrow_half(a.w)};
}

FUNCTION float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
FUNCTION float4 operator-(float4 a, float4 b) { return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w}; }
FUNCTION float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
FUNCTION void operator+=(float4& a, float4 b) { a = a + b; }

#endif

#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

// GPUs emulate 64-bit arithmetic, so the host asks for it only where a tensor needs it.
#if WIDE
typedef Int64 Index;
#else
typedef int Index;
#endif
