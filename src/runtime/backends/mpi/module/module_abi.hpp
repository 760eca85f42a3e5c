// The interface between libanyccl and its MPI module. MPI has no single ABI, so all code that includes mpi.h lives in
// a module that is built for one MPI and loaded only when needed. It moves bytes and nothing else.
#pragma once

#include <cstdint>

namespace anyccl::runtime::mpi {

// This has room for the communicator or the request of any MPI.
struct Handle {
  uint64_t bits = 0;
};

inline constexpr uint32_t kModuleVersion = 1;
inline constexpr int kAnyPeer = -1;

// Calls return MPI's error code, 0 for success. Only `start` and `finish` block.
struct Module {
  uint32_t version;
  const char* (*name)();
  const char* (*error_text)(int code);
  bool (*is_started)();
  bool (*is_finished)();
  int (*start)();
  void (*finish)();

  // `original` points to an MPI_Comm, or is null for MPI_COMM_WORLD.
  int (*duplicate)(const void* original, Handle* comm, Handle* request);
  // Call this once the duplicate exists. From then on, its errors are returned and no longer end the process.
  int (*open)(Handle* comm, int* rank, int* size, int* largest_tag);
  void (*close)(Handle* comm);

  int (*all_gather)(const Handle* comm, const void* mine, void* all, int bytes, Handle* request);
  int (*send)(const Handle* comm, const void* data, int bytes, int peer, int tag, Handle* request);
  int (*receive)(const Handle* comm, void* data, int capacity, int peer, int tag, Handle* request);
  int (*test)(Handle* request, bool* done);
  // Takes back a send or receive, as far as MPI can.
  void (*withdraw)(Handle* request);
};

}  // namespace anyccl::runtime::mpi

extern "C" [[gnu::visibility("default")]] const anyccl::runtime::mpi::Module* anyccl_mpi_module();
