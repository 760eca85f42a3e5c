#pragma once

#include <mpi.h>

#include <cstring>
#include <vector>

#include "harness.hpp"

namespace anyccl::benchmarks {

// Measures how fast a core takes cache lines that another core has just written, while all the others do the same. That
// is the floor of a collective on fresh data. Each rank writes a block that fits its own cache, and then reads its
// neighbour's. Only the reading is timed.
class LineTransfer {
 public:
  LineTransfer() {
    int rank = 0;
    int size = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host_);
    MPI_Comm_rank(host_, &rank);
    MPI_Comm_size(host_, &size);
    MPI_Win_allocate_shared(kBytes, 1, MPI_INFO_NULL, host_, static_cast<void*>(&own_), &window_);
    MPI_Aint bytes = 0;
    int unit = 0;
    MPI_Win_shared_query(window_, (rank + 1) % size, &bytes, &unit, static_cast<void*>(&neighbours_));
  }
  LineTransfer(const LineTransfer&) = delete;
  LineTransfer& operator=(const LineTransfer&) = delete;
  ~LineTransfer() {
    if (std::uncaught_exceptions() != 0) return;  // The other ranks would never join in.
    MPI_Win_free(&window_);
    MPI_Comm_free(&host_);
  }

  // All ranks call this together, and get the slowest one's median.
  double microseconds_per_byte() {
    std::vector<double> times;
    for (int turn = 0; turn < 5; ++turn) {
      std::memset(own_, turn, kBytes);
      MPI_Barrier(host_);
      times.push_back(microseconds_of([&] {
        for (size_t at = 0; at < kBytes; at += kLine) std::ignore = char{neighbours_[at]};
      }));
      MPI_Barrier(host_);
    }
    double time = median(times) / kBytes;
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time;
  }

 private:
  static constexpr size_t kBytes = 256 << 10;
  static constexpr size_t kLine = 64;

  MPI_Comm host_{};
  MPI_Win window_{};
  char* own_ = nullptr;
  const volatile char* neighbours_ = nullptr;
};

}  // namespace anyccl::benchmarks
