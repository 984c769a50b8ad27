// What is running.
#pragma once

#include "retrograd/export.h"

namespace retrograd {

/// "major.minor.patch".
RETROGRAD_API const char* version();

/// The kernels in use: "sse2", "avx2", "avx512", "neon" or "portable". The environment variable RETROGRAD_ISA
/// caps it; an unknown value there throws InvalidArgument.
RETROGRAD_API const char* instruction_set();

}  // namespace retrograd
