// The bridge through which the adapter for PyTorch reaches a process group's communicators without Python.
#pragma once

#include <nanobind/nanobind.h>

namespace anyccl::python {

void define_torch_bridge(nanobind::module_& module);

}  // namespace anyccl::python
