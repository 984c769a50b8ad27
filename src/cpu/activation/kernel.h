// One tile of an activation's gradient.
#pragma once

#include "cpu/isa.h"
#include "cpu/tiles/block.h"
#include "retrograd/activation.h"

namespace retrograd::cpu {

using ActivationKernel = void(const ElementwiseTile& tile, DType dtype, const Activation& activation);

ActivationKernel* activation_kernel(Isa isa);

}  // namespace retrograd::cpu
