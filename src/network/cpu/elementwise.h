// The kernels of copies, concatenations and products.
#pragma once

#include "network/cpu/kernel.h"
#include "network/layers/concatenate.h"
#include "network/layers/multiply.h"
#include "network/layers/zeros.h"

namespace retrograd::network {

Kernel kernel_of(const Copy& layer, const Binding& binding);
Kernel kernel_of(const Concatenate& layer, const Binding& binding);
Kernel kernel_of(const Zeros& layer, const Binding& binding);
Kernel kernel_of(const Multiply& layer, const Binding& binding);
Kernel kernel_of(const MultiplyAndSum& layer, const Binding& binding);

}  // namespace retrograd::network
