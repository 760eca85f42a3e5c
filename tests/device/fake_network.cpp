#include "device/fake_network.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

#include "anyccl/device.hpp"
#include "support/ranks.hpp"

namespace anyccl::test {
namespace {

const device::Context* real = nullptr;

template <class T>
T* remote(T* local, int rank) {
  return device::Heap(real).peer_pointer(local, rank);
}

// This is made before any rank is forked, so that all share it.
const Shared<std::atomic_flag> card_is_busy;  // NOLINT(readability-identifier-naming)

// Once a job has a remote rank, NVSHMEM gives every atomic to the network card, whichever rank it is for. A card reads
// the word and writes it back. That is atomic only among the card's own operations: what a GPU does in between is lost.
template <class Word, class Change>
Word change_through_card(Word* local, int rank, Change change) {
  while (card_is_busy->test_and_set()) std::this_thread::yield();
  Word* const at = remote(local, rank);
  const Word old = __atomic_load_n(at, __ATOMIC_ACQUIRE);
  std::this_thread::yield();
  __atomic_store_n(at, change(old), __ATOMIC_RELEASE);
  card_is_busy->clear();
  return old;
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

using test::change_through_card;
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
  if (op == 10) change_through_card(signal, rank, [=](uint64_t old) { return old + value; });
}
void nvshmem_fence() { fence(Scope::system); }
void nvshmem_quiet() { fence(Scope::system); }
int nvshmem_uint64_test(uint64_t* at, int /*compare*/, uint64_t value) { return poll(at) >= value ? 1 : 0; }
uint8_t nvshmem_uint8_g(const uint8_t* at, int rank) { return *remote(at, rank); }
void nvshmem_uint8_p(uint8_t* at, uint8_t value, int rank) { *remote(at, rank) = value; }
uint32_t nvshmem_uint32_g(const uint32_t* at, int rank) { return *remote(at, rank); }
void nvshmem_uint32_p(uint32_t* at, uint32_t value, int rank) { *remote(at, rank) = value; }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FAKE_ATOMICS(name, Word)                                                                   \
  Word nvshmem_##name##_atomic_fetch_add(Word* at, Word value, int rank) {                         \
    return change_through_card(at, rank, [=](Word old) { return old + value; });                   \
  }                                                                                                \
  Word nvshmem_##name##_atomic_swap(Word* at, Word value, int rank) {                              \
    return change_through_card(at, rank, [=](Word) { return value; });                             \
  }                                                                                                \
  Word nvshmem_##name##_atomic_compare_swap(Word* at, Word expected, Word value, int rank) {       \
    return change_through_card(at, rank, [=](Word old) { return old == expected ? value : old; }); \
  }
// NOLINTEND(bugprone-macro-parentheses)
FAKE_ATOMICS(uint32, uint32_t)
FAKE_ATOMICS(uint64, uint64_t)
}

}  // namespace on_host
}  // namespace anyccl::device
