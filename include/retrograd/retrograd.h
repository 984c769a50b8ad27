// The whole native C++ interface.
#pragma once

#include "retrograd/activation.h"
#include "retrograd/batch_norm.h"
#include "retrograd/conv.h"
#include "retrograd/device.h"
#include "retrograd/error.h"
#include "retrograd/executor.h"
#include "retrograd/info.h"
#include "retrograd/network.h"
#include "retrograd/pool.h"
#include "retrograd/relu.h"
#include "retrograd/resample.h"
#include "retrograd/view.h"
