// The direct algorithm's way with pointwise layers whose channels come first. With few channels, transposing
// each block there and back would cost as much as its products. The filter is packed as for any layout.
#pragma once

#include "cpu/conv/algorithm.h"

namespace retrograd::cpu::conv {

bool is_planar(const Layer& layer, const Call& call);
void run_planar(const Layer& layer, const Panels& panels, const Call& call);

}  // namespace retrograd::cpu::conv
