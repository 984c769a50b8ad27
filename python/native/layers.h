// The gradients of activations and of pooling, and the options that a network's layers share with them.
#pragma once

#include "arguments.h"
#include "retrograd/activation.h"
#include "retrograd/pool.h"

namespace retrograd::python {

Activation activation_named(const char* operation, nb::handle name, nb::handle slope, nb::handle lower,
                            nb::handle upper);
PoolOptions max_pool_options(const char* operation, nb::handle window, nb::handle stride, nb::handle padding,
                             nb::handle dilation, nb::handle ceil_mode);
PoolOptions average_pool_options(const char* operation, nb::handle window, nb::handle stride,
                                 nb::handle padding, nb::handle ceil_mode, nb::handle include_padding);

void define_layer_gradients(nb::module_& module);

}  // namespace retrograd::python
