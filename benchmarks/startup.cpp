// Prints the microseconds that MPI_Init and then the first anyccl_comm_create take in one job, on its slowest rank.
// A process can call MPI_Init only once, so each further measurement needs a new launch.
#include <mpi.h>

#include <array>
#include <cstdio>

#include "anyccl/anyccl.h"
#include "harness.hpp"

int main(int argc, char** argv) {
  using anyccl::benchmarks::microseconds_of;
  std::array<double, 2> times{};
  times[0] = microseconds_of([&] { MPI_Init(&argc, &argv); });
  MPI_Barrier(MPI_COMM_WORLD);
  anyccl_comm* comm = nullptr;
  anyccl_status status = ANYCCL_OK;
  times[1] = microseconds_of([&] { status = anyccl_comm_create(nullptr, &comm); });
  if (status == ANYCCL_OK)
    status = anyccl_all_reduce(comm, times.data(), times.data(), 2, ANYCCL_F64, ANYCCL_MAX, nullptr);
  if (status != ANYCCL_OK) {
    std::fprintf(stderr, "startup: %s\n", anyccl_last_error());
    return MPI_Abort(MPI_COMM_WORLD, 1);
  }
  if (anyccl_comm_rank(comm) == 0) std::printf("%.0f %.0f\n", times[1], times[0]);
  anyccl_comm_destroy(comm);
  return MPI_Finalize();
}
