// An MPI module of version 1, such as a user has built from the first release. It lacks the later functions.
#include <cstddef>

#define anyccl_mpi_module current_module  // NOLINT(readability-identifier-naming)
#include "runtime/backends/mpi/module/module.cpp"
#undef anyccl_mpi_module

using anyccl::runtime::mpi::Module;

static_assert(offsetof(Module, cancel) == 15 * sizeof(void*), "new functions go at the end");

extern "C" [[gnu::visibility("default")]] const Module* anyccl_mpi_module() {
  static const Module kFirst = [] {
    Module module = *current_module();
    module.version = 1;
    module.cancel = nullptr;
    module.probe = nullptr;
    module.allows_threads = nullptr;
    module.before_finish = nullptr;
    return module;
  }();
  return &kFirst;
}
