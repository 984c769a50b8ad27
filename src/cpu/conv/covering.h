// The unpacked algorithm, to the same bits, for a filter that covers its input exactly. Each image is then
// one window, so the products can go straight to the target.
#pragma once

#include "cpu/conv/algorithm.h"

namespace retrograd::cpu::conv {

bool covers_its_input(const Layer& layer);

// Whether each image of the target is a run of float32, which the filter's rows can be added to as they are.
bool is_flat(const Layer& layer, const Call& call);
// A plain matrix product, whose sums start from zero every `chunk` source channels.
void run_flat(const Layer& layer, const Call& call, Index chunk);

// For a depthwise layer: each image is the filter, scaled channel by channel.
void run_scaled_copies(const Layer& layer, const Call& call);

}  // namespace retrograd::cpu::conv
