#pragma once

#include <cstddef>

namespace anyccl::runtime {

using ParallelTask = void (*)(void* argument, int index);

// Which threads a rank may use for a large call. anyccl_options describes the fields.
struct ThreadPolicy {
  size_t threads = 0;
  int (*parallel_threads)(void*) = nullptr;
  void (*parallel_for)(void*, int, ParallelTask, void*) = nullptr;
  void* context = nullptr;

  bool borrows() const { return threads == 0 && parallel_for != nullptr; }
};

}  // namespace anyccl::runtime
