#include "retrograd/info.h"

#include "cpu/isa.h"

namespace retrograd {

const char* version() { return RETROGRAD_VERSION; }

const char* instruction_set() { return to_string(cpu::active_isa()); }

}  // namespace retrograd
