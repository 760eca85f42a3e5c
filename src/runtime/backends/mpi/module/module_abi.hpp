// The interface between libanyccl and its MPI module. MPI has no single ABI, so all code that includes mpi.h lives in
// a module that is built for one MPI and loaded only when needed. It moves bytes and nothing else.
#pragma once

#include <cstdint>

namespace anyccl::runtime::mpi {

// This has room for the communicator or the request of any MPI.
struct Handle {
  uint64_t bits = 0;
};

// Users build modules of their own, so every version stays usable. A new version only adds functions at the end.
inline constexpr uint32_t kModuleVersion = 3;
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
  // Takes back a send or receive, as far as MPI can, and frees the request. Nothing then tells when it has ended.
  void (*withdraw)(Handle* request);

  // A module of version 1 ends here.

  // Takes back a receive that no message has matched yet. Either way, `test` tells when it has ended.
  int (*cancel)(Handle* request);
  // Looks for a message with that tag which no receive has matched. `peer` is kAnyPeer if there is none.
  int (*probe)(const Handle* comm, int tag, int* peer, int* bytes);

  // A module of version 2 ends here.

  // Whether MPI's thread level lets any thread call it at any time.
  bool (*allows_threads)();
  // Has MPI_Finalize call `action` first, while MPI still works.
  int (*before_finish)(void (*action)());
};

}  // namespace anyccl::runtime::mpi

extern "C" [[gnu::visibility("default")]] const anyccl::runtime::mpi::Module* anyccl_mpi_module();
