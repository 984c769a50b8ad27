// Everything that an operator's tests share.
#pragma once

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/machine.h"
#include "support/random.h"
#include "support/shapes.h"
#include "support/tensor.h"
