#include "device/fake_network.hpp"

#include <algorithm>

#include "anyccl/device.hpp"

namespace anyccl::test {
namespace {

const device::Context* real = nullptr;

template <class T>
T* remote(T* local, int rank) {
  return device::Heap(real).peer_pointer(local, rank);
}

}  // namespace

device::Context behind_a_fake_network(const void* context) {
  real = static_cast<const device::Context*>(context);
  device::Context split = *real;
  split.has_network = 1;
  split.lsa_first = split.rank / 2 * 2;
  split.lsa_size = std::min(2, split.size - split.lsa_first);
  for (int rank = 0; rank < split.size; ++rank) {
    if (rank / 2 != split.rank / 2) split.peers[rank] = nullptr;
  }
  return split;
}

}  // namespace anyccl::test

namespace anyccl::device {
inline namespace on_host {

using test::remote;

extern "C" {
void nvshmemx_putmem_block(void* to, const void* from, size_t bytes, int rank) {
  copy_in_block(remote(to, rank), from, bytes);
}
void nvshmemx_getmem_block(void* to, const void* from, size_t bytes, int rank) {
  copy_in_block(to, remote(from, rank), bytes);
}
void nvshmemx_signal_op(uint64_t* signal, uint64_t value, int op, int rank) {
  if (op == 9) store_release(remote(signal, rank), value);
  if (op == 10) add_release(remote(signal, rank), value);
}
void nvshmem_fence() { fence(Scope::system); }
void nvshmem_quiet() { fence(Scope::system); }
int nvshmem_uint64_test(uint64_t* at, int /*compare*/, uint64_t value) { return poll(at) >= value ? 1 : 0; }
uint8_t nvshmem_uint8_g(const uint8_t* at, int rank) { return *remote(at, rank); }
void nvshmem_uint8_p(uint8_t* at, uint8_t value, int rank) { *remote(at, rank) = value; }
uint32_t nvshmem_uint32_g(const uint32_t* at, int rank) { return *remote(at, rank); }
void nvshmem_uint32_p(uint32_t* at, uint32_t value, int rank) { *remote(at, rank) = value; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FAKE_ATOMICS(name, Word)                                                                                  \
  Word nvshmem_##name##_atomic_fetch_add(Word* at, Word value, int rank) {                                        \
    return fetch_add(remote(at, rank), value);                                                                    \
  }                                                                                                               \
  Word nvshmem_##name##_atomic_swap(Word* at, Word value, int rank) { return exchange(remote(at, rank), value); } \
  Word nvshmem_##name##_atomic_compare_swap(Word* at, Word expected, Word value, int rank) {                      \
    return compare_exchange(remote(at, rank), expected, value);                                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)
FAKE_ATOMICS(uint32, uint32_t)
FAKE_ATOMICS(uint64, uint64_t)
}

}  // namespace on_host
}  // namespace anyccl::device
