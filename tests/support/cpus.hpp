// Lets tests of threads run on a machine with few cores.
#pragma once

#include "anyccl/anyccl.h"

namespace anyccl::test {

// From now on, sched_getaffinity gives these CPUs to the threads of this process.
void pretend_to_have_cpus(int first, int count);
// The same for the calling thread alone.
void pretend_to_be_pinned_to(int cpu);

// Stands for a program's pool. It runs the tasks on the calling thread, last first, as a real pool may.
struct FakePool {
  int threads = 1;
  bool pins_its_threads = false;
  int loops = 0;

  // This object must outlive the communicator.
  void lend_to(anyccl_options& options);
};

}  // namespace anyccl::test
