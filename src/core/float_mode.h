// A thread's rounding direction and flush-to-zero flags. Workers borrow the caller's for the length of a
// call; otherwise the bits of a result would depend on which thread computed it.
#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace retrograd {

#if defined(__x86_64__)
using FloatMode = unsigned;
inline FloatMode current_float_mode() { return _mm_getcsr(); }
inline void set_float_mode(const FloatMode& mode) { _mm_setcsr(mode); }
#else
using FloatMode = std::fenv_t;
inline FloatMode current_float_mode() {
  FloatMode mode;
  std::fegetenv(&mode);
  return mode;
}
inline void set_float_mode(const FloatMode& mode) { std::fesetenv(&mode); }
#endif

class ScopedFloatMode {
 public:
  explicit ScopedFloatMode(const FloatMode& mode) { set_float_mode(mode); }
  ~ScopedFloatMode() { set_float_mode(before_); }
  ScopedFloatMode(const ScopedFloatMode&) = delete;
  ScopedFloatMode& operator=(const ScopedFloatMode&) = delete;

 private:
  FloatMode before_ = current_float_mode();
};

}  // namespace retrograd
