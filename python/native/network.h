// The native half of retrograd.Network.
#pragma once

#include <nanobind/nanobind.h>

namespace retrograd::python {

void define_network(nanobind::module_& module);

}  // namespace retrograd::python
