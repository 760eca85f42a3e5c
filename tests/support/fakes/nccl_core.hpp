// What the fake NCCLs and RCCLs have in common. nccl.cpp gives each its own set of symbols.
//
// FAKE_NCCL_FAIL=<function>:<result> makes a function fail, and FAKE_NCCL_CORRUPT=1 spoils reductions on the last rank.
// FAKE_NCCL_HANG=<function> makes one block for ever, whatever is aborted. FAKE_NCCL_NVLS=1 gives the machine an
// NVSwitch. NCCL_COMM_BLOCKING=0 makes calls answer "in progress" at first.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "anyccl/anyccl.h"
#include "support/fakes/gpu.hpp"

namespace anyccl::fake {

struct Variant {
  bool amd;
  int version;
  const GpuHooks* (*gpu)();  // If this is null, calls work on host memory and finish before they return.
};
extern const Variant kVariant;

struct NcclId {
  std::array<char, 128> bytes;
};

struct NcclConfig {
  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

struct Request {
  const char* function;
  anyccl_collective kind;
  const void* in;
  void* out;
  size_t count;
  int dtype;
  int op;
  int root;
  void* comm;
  void* stream;
  std::optional<uint64_t> scalar{};  // The bits of a PreMulSum's factor.
};

int get_unique_id(NcclId* id);
int init_rank(void** comm, int size, NcclId id, int rank, const NcclConfig* config, int device = -1);
int init_all(void** comms, int size, const int* devices);
int split(void* comm, int color, int key, void** out, const NcclConfig* config);
int shrink(void* comm, const int* excluded, int count, void** out, const NcclConfig* config, int flags);
int stop(void* comm);
int destroy(const char* function, void* comm);
int async_error(void* comm, int* state);
int rank_of(void* comm);
int size_of(void* comm);
int device_of(void* comm);

int register_buffer(void* comm, void* buffer, size_t bytes);
int deregister_buffer(void* comm, void* buffer);
// The first rank creates a multicast group, and the others wait for its handle.
int create_multicast_group(void* comm);

int start_group();
int end_group(bool launches = true);
int request(Request request);
int create_premul_sum(int* op, const void* scalar, int dtype, void* comm);
int destroy_operator(int op, void* comm);

// Counts a call, and gives the result that FAKE_NCCL_FAIL asks for.
int enter(const char* function);
int times_called(const char* function);
const char* last_error();

}  // namespace anyccl::fake
