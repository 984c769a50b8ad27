// Every kernel works on quads: four lanes of float32, evenly spaced in memory. A quad moves as one vector
// where its lanes are adjacent and aligned, and lane by lane otherwise. That one test serves all strides and
// all tails, so no kernel has a slow twin. Dead lanes read as 0 and touch no memory.

// The values of retrograd::DType.
#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

typedef float4 Quad;

FUNCTION Quad splat(float value) { return VECTOR(Quad, value, value, value, value); }
FUNCTION float lane_of(Quad a, int lane) { return lane == 0 ? a.x : lane == 1 ? a.y : lane == 2 ? a.z : a.w; }

// How many lanes are live when `left` elements remain.
FUNCTION int live_lanes(Index left) { return left < 0 ? 0 : left > 4 ? 4 : (int)left; }

// By selection, so a NaN behind a closed gate is gone.
FUNCTION Quad where_positive(Quad gate, Quad a) {
  return VECTOR(Quad, gate.x > 0 ? a.x : 0.0f, gate.y > 0 ? a.y : 0.0f, gate.z > 0 ? a.z : 0.0f,
                gate.w > 0 ? a.w : 0.0f);
}

// A sum that carries its own rounding error along, so that the error does not grow with the count.
typedef struct {
  Quad value;
  Quad excess;
} LongSum;

FUNCTION float if_finite(float a) { return isfinite(a) ? a : 0.0f; }

FUNCTION void add_to(LongSum* sum, Quad term) {
  const Quad corrected = term - sum->excess;
  const Quad next = sum->value + corrected;
  const Quad error = (next - sum->value) - corrected;
  sum->excess = VECTOR(Quad, if_finite(error.x), if_finite(error.y), if_finite(error.z), if_finite(error.w));
  sum->value = next;
}

FUNCTION float widen_brain(unsigned short bits) { return float_of_bits((unsigned)bits << 16); }

// To nearest with ties to even. Rounding could carry a NaN into infinity, so that is set apart.
FUNCTION unsigned short narrow_brain(float value) {
  const unsigned bits = bits_of_float(value);
  return (unsigned short)(isnan(value) ? 0x7fc0u : (bits + 0x7fffu + ((bits >> 16) & 1u)) >> 16);
}

// Stored is a quad as it lies in memory, and Fetched is one as it arrives in registers. Fetching and widening
// are separate steps, so that a kernel can have several loads in flight before it waits for the first.
#if DTYPE == FLOAT32
typedef float Element;
typedef float4 Stored;
typedef float4 Fetched;
FUNCTION Fetched fetch_vector(const GLOBAL Element* data) { return READ_VECTOR(Stored, data); }
FUNCTION Quad widen(Fetched a) { return a; }
FUNCTION Stored narrow(Quad a) { return a; }
#else
typedef unsigned short Element;
typedef ushort4 Stored;
// A vector arrives as two words, and to split them is to wait for them. So they stay whole, in x and z.
typedef uint4 Fetched;
FUNCTION Fetched fetch_vector(const GLOBAL Element* data) {
  const uint2 words = READ_WORDS(data);
  return VECTOR(Fetched, words.x, 0, words.y, 0);
}
FUNCTION Stored split(Fetched a) {
  return VECTOR(Stored, (Element)a.x, (Element)(a.x >> 16 | a.y), (Element)a.z, (Element)(a.z >> 16 | a.w));
}
#endif

#if DTYPE == FLOAT16
FUNCTION Quad widen(Fetched a) { return widen_halves(split(a)); }
FUNCTION Stored narrow(Quad a) { return narrow_halves(a); }
#elif DTYPE == BFLOAT16
FUNCTION Quad widen(Fetched a) {
  const Stored b = split(a);
  return VECTOR(Quad, widen_brain(b.x), widen_brain(b.y), widen_brain(b.z), widen_brain(b.w));
}
FUNCTION Stored narrow(Quad a) {
  return VECTOR(Stored, narrow_brain(a.x), narrow_brain(a.y), narrow_brain(a.z), narrow_brain(a.w));
}
#endif

// Lane i is data[at + i * step], for i in [first, end).
FUNCTION Fetched fetch_between(const GLOBAL Element* data, Index at, Index step, int first, int end) {
  if (first == 0 && end == 4 && step == 1 && IS_VECTOR_ALIGNED(data + at)) return fetch_vector(data + at);
  Fetched a = VECTOR(Fetched, 0, 0, 0, 0);
  if (first <= 0 && end > 0) a.x = data[at];
  if (first <= 1 && end > 1) a.y = data[at + step];
  if (first <= 2 && end > 2) a.z = data[at + 2 * step];
  if (first <= 3 && end > 3) a.w = data[at + 3 * step];
  return a;
}

FUNCTION Fetched fetch(const GLOBAL Element* data, Index at, Index step, int lanes) {
  return fetch_between(data, at, step, 0, lanes);
}

FUNCTION void store(GLOBAL Element* data, Index at, Index step, int lanes, Quad value) {
  const Stored a = narrow(value);
  if (lanes == 4 && step == 1 && IS_VECTOR_ALIGNED(data + at)) {
    WRITE_VECTOR(Stored, data + at, a);
    return;
  }
  if (lanes > 0) data[at] = a.x;
  if (lanes > 1) data[at + step] = a.y;
  if (lanes > 2) data[at + 2 * step] = a.z;
  if (lanes > 3) data[at + 3 * step] = a.w;
}

// From the bits, since a device may have no double.
FUNCTION float narrow_double(Int64 bits) {
  const int exponent = (int)(bits >> 52) & 0x7ff;
  const Int64 one = (Int64)1 << 52;
  const Int64 fraction = bits & (one - 1);
  const float size = exponent == 0x7ff ? float_of_bits(fraction != 0 ? 0x7fc00000u : 0x7f800000u)
                                       : ldexp((float)(one + fraction), exponent - 1075);
  return bits < 0 ? -size : size;
}

// Filters and parameters are small, so their type is an argument and not one more set of programs.
FUNCTION float load_any(const GLOBAL char* data, int type, Index at) {
  if (type == FLOAT32) return ((const GLOBAL float*)data)[at];
  if (type != FLOAT16 && type != BFLOAT16) return narrow_double(((const GLOBAL Int64*)data)[at]);
  const unsigned short bits = ((const GLOBAL unsigned short*)data)[at];
  return type == FLOAT16 ? widen_halves(VECTOR(ushort4, bits, bits, bits, bits)).x : widen_brain(bits);
}

FUNCTION Quad load_any_quad(const GLOBAL char* data, int type, Index at, Index step, int lanes) {
  if (type == FLOAT32) {
    const GLOBAL float* values = (const GLOBAL float*)data + at;
    return VECTOR(Quad, lanes > 0 ? values[0] : 0.0f, lanes > 1 ? values[step] : 0.0f,
                  lanes > 2 ? values[2 * step] : 0.0f, lanes > 3 ? values[3 * step] : 0.0f);
  }
  Quad a = splat(0.0f);
  ROLLED for (int lane = lanes - 1; lane >= 0; --lane) {
    a = VECTOR(Quad, load_any(data, type, at + lane * step), a.x, a.y, a.z);
  }
  return a;
}
