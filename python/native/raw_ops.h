// The native half of retrograd.raw_ops.
#pragma once

#include <nanobind/nanobind.h>

namespace retrograd::python {

void define_raw_ops(nanobind::module_& module);

}  // namespace retrograd::python
