// The calls of NVSHMEM 3's host library that anyccl makes. tests/runtime/abi checks them against its headers.
#pragma once

#include <array>
#include <cstddef>

namespace anyccl::runtime::nvshmem {

// Each struct begins with its version and its size.
template <class Struct>
constexpr int version_of() {
  return (1 << 16) + static_cast<int>(sizeof(Struct));
}

struct UniqueId {
  int version = version_of<UniqueId>();
  std::array<char, 124> bytes{};
};

struct UniqueIdArguments {
  int version = version_of<UniqueIdArguments>();
  UniqueId* id = nullptr;
  int rank = -1;
  int size = -1;
};

struct InitArguments {
  int version = version_of<InitArguments>();
  UniqueIdArguments unique_id;
  std::array<char, 96> padding{};
};

struct InitAttributes {
  int version = version_of<InitAttributes>();
  void* mpi_comm = nullptr;
  InitArguments arguments;
};

inline constexpr unsigned kInitWithUniqueId = 8;
inline constexpr int kNotInitialised = 0;
inline constexpr int kTeamWorld = 0;

// X(field, name, result, parameters)
#define ANYCCL_NVSHMEM_CALLS(X)                                                                        \
  X(init_status, nvshmemx_init_status, int, ())                                                        \
  X(get_unique_id, nvshmemx_get_uniqueid, int, (UniqueId*))                                            \
  X(set_unique_id, nvshmemx_set_attr_uniqueid_args, int, (int, int, const UniqueId*, InitAttributes*)) \
  X(init, nvshmemx_hostlib_init_attr, int, (unsigned, InitAttributes*))                                \
  X(rank, nvshmem_my_pe, int, ())                                                                      \
  X(size, nvshmem_n_pes, int, ())                                                                      \
  X(allocate, nvshmem_align, void*, (size_t, size_t))                                                  \
  X(free, nvshmem_free, void, (void*))                                                                 \
  X(peer_pointer, nvshmem_ptr, void*, (const void*, int))                                              \
  X(multicast_pointer, nvshmemx_mc_ptr, void*, (int, const void*))                                     \
  X(module_init, nvshmemx_cumodule_init, int, (void*))

// NOLINTBEGIN(bugprone-macro-parentheses)
struct Calls {
#define ANYCCL_FIELD(field, name, result, parameters) result(*field) parameters = nullptr;
  ANYCCL_NVSHMEM_CALLS(ANYCCL_FIELD)
#undef ANYCCL_FIELD
};
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace anyccl::runtime::nvshmem
