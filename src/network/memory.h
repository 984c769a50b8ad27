// Gives the working slots of a pass their places. Slots that are never alive together share memory.
#pragma once

#include "network/program.h"

namespace retrograd::network {

void place_slots(Pass& pass, std::vector<Slot>& slots);

}  // namespace retrograd::network
