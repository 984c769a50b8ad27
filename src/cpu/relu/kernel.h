// One tile of the ReLU gradient. It only selects, so it works on the elements' bits: nothing is converted,
// 16-bit types fill whole vectors, and dy passes unchanged in any floating-point mode.
#pragma once

#include "cpu/isa.h"
#include "cpu/tiles/block.h"
#include "retrograd/relu.h"

namespace retrograd::cpu {

using ReluKernel = void(const ElementwiseTile& tile, DType dtype, ReluNan nan);

ReluKernel* relu_kernel(Isa isa);

}  // namespace retrograd::cpu
