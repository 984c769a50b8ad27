#include "retrograd/info.h"

namespace retrograd {

const char* version() { return RETROGRAD_VERSION; }

const char* instruction_set() { return "portable"; }

}  // namespace retrograd
